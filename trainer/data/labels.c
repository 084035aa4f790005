#include "trainer/data/labels.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/base/text.h"
#include "trainer/data/csv.h"
#include "trainer/data/devkit.h"
#include "trainer/data/listing.h"

enum { TITLE_ROWS_LIMIT = 100, HEADING_BYTES = 32, ROWS_TO_REPEAT_A_CLASS = 10 };
#define NONE SIZE_MAX

/* Headings are compared by their letters alone, in lower case. */
static const char *const file_headings[] = {
    "path",      "filepath", "imagepath", "imgpath",   "file",    "filename",
    "imagefile", "image",    "img",       "imagename", "imgname", "imageid",
    "imgid",     "idcode",   "id",        "name",      NULL};
static const char *const best_class_headings[] = {"label", "labels", NULL};
static const char *const class_headings[] = {
    "class",  "classname", "classid", "category", "categoryid", "labelname",        "labelid",
    "target", "species",   "breed",   "synset",   "wnid",       "predictionstring", NULL};
static const char *const set_headings[] = {"split", "set", "subset", "dataset", "partition", NULL};
static const char *const row_number_headings[] = {"", "id", "index", "unnamed", NULL};
/* Kaggle's ImageNet: a class and its box, once for each object in the image. */
static const char *const box_headings[] = {"predictionstring", NULL};

/* Columns count from 0, and are NONE where there is no such one. */
typedef struct {
    el_csv start; /* just before the first image's row */
    el_name_list header;
    size_t width;
    size_t file, class, set;
} layout;

static const char *cell_at(const el_name_list *cells, size_t column)
{
    return column < cells->count ? el_name_list_at(cells, column) : "";
}

static bool is_heading(const char *text, const char *const *headings)
{
    char letters[HEADING_BYTES] = "";
    for (size_t count = 0; *text && count + 1 < sizeof letters; text++)
        if (isalpha((uint8_t)*text)) letters[count++] = (char)tolower((uint8_t)*text);
    for (; *headings; headings++)
        if (el_same(letters, *headings)) return true;
    return false;
}

/* How many columns have one of the headings. *out is the last of them. */
static size_t find_heading(const el_name_list *header, const char *const *headings, size_t *out)
{
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++) {
        if (!is_heading(cell_at(header, i), headings)) continue;
        *out = i;
        count++;
    }
    return count;
}

/* The earliest of file_headings wins. */
static size_t file_column(const el_name_list *header)
{
    size_t column = NONE;
    for (const char *const *next = file_headings; *next && column == NONE; next++)
        find_heading(header, (const char *const[]){*next, NULL}, &column);
    return column;
}

static size_t class_column(const el_name_list *header)
{
    size_t column = NONE;
    size_t count = find_heading(header, best_class_headings, &column);
    if (count == 0) count = find_heading(header, class_headings, &column);
    return count == 1 ? column : NONE;
}

/* A row may name a file that a folder's listing would pass over, and is still no title. */
static bool names_image(const char *text)
{
    static const char *const others[] = {".jfif", ".jpe",  ".gif", ".heic",
                                         ".heif", ".avif", ".jp2", ".jxl"};
    const char *dot = strrchr(text, '.');
    for (size_t i = 0; dot && i < EL_COUNT(others); i++)
        if (strcasecmp(dot, others[i]) == 0) return true;
    return el_is_image_name(text);
}

static size_t image_column(const el_name_list *cells)
{
    for (size_t i = 0; i < cells->count; i++)
        if (names_image(cell_at(cells, i))) return i;
    return NONE;
}

/* Also within a cell, as under the wrong delimiter. A title may speak of "*.jpg" or "(.jpg)". */
static bool mentions_image(const el_name_list *cells)
{
    for (size_t i = 0; i < cells->count; i++) {
        const char *cell = cell_at(cells, i);
        for (const char *const *ending = el_image_endings; *ending; ending++) {
            const char *found = strcasestr(cell, *ending);
            if (!found || isalnum((uint8_t)found[strlen(*ending)])) continue;
            if (found == cell || !strchr("*(", found[-1])) return true;
        }
        if (names_image(cell) && !strstr(cell, "*.")) return true;
    }
    return false;
}

/* Up to its last cell with any text. */
static size_t width_of(const el_name_list *cells)
{
    size_t width = cells->count;
    while (width > 0 && !*cell_at(cells, width - 1))
        width--;
    return width;
}

/* Finds the first image's row, and leaves it in `cells`: one that names an image file, or that
 * follows a header which names both columns. What comes before is a title. */
static el_status find_start(layout *self, el_csv csv, el_name_list *cells, bool *found,
                            el_error *err)
{
    el_name_list_clear(&self->header);
    for (size_t row = 0; row <= TITLE_ROWS_LIMIT; row++) {
        self->start = csv;
        EL_TRY(el_csv_read_row(&csv, cells, err));
        if (cells->count == 0) break;
        if (*cell_at(cells, 0) == '#' && width_of(cells) == 1) continue;
        bool headed = file_column(&self->header) != NONE && class_column(&self->header) != NONE;
        if (headed || mentions_image(cells)) {
            *found = headed || (image_column(cells) != NONE && cells->count > 1);
            break;
        }
        el_name_list earlier = self->header;
        self->header = *cells;
        *cells = earlier;
    }
    return EL_OK;
}

/* A comma is tried after the others, since it is the likeliest to be within a cell. */
static el_status find_delimiter(layout *self, const char *text, el_name_list *cells, el_error *err)
{
    for (const char *delimiter = "\t;,| "; *delimiter; delimiter++) {
        bool found = false;
        el_csv csv = {.next = text, .delimiter = *delimiter};
        el_status status = find_start(self, csv, cells, &found, err);
        if (found || status == EL_NOMEM) return status;
    }
    return el_fail(err, EL_INVALID,
                   "it starts with no row of an image and its class, such as \"cat/1.jpg,cat\"; if "
                   "the files' names lack their ending, add the header \"file,label\"");
}

static bool is_number(const char *text)
{
    double ignored;
    return el_parse_real(text, &ignored);
}

/* Where no heading says: the only other column, or as in Tiny ImageNet a name among numbers. */
static size_t infer_class_column(const layout *self, const el_name_list *cells)
{
    size_t first = 0; /* a sheet's table need not start in its first column */
    while (first + 2 < self->width && first < self->file && !*cell_at(cells, first) &&
           !*cell_at(&self->header, first))
        first++;
    size_t other = first + (self->file == first);
    bool only_counts = is_heading(cell_at(&self->header, self->file), file_headings) &&
                       is_heading(cell_at(&self->header, other), row_number_headings);
    if (self->width - first <= 2) return only_counts ? NONE : other;
    if (self->file != 0 || width_of(&self->header) > 1 || is_number(cell_at(cells, 1))) return NONE;
    for (size_t i = 2; i < self->width; i++)
        if (!is_number(cell_at(cells, i))) return NONE;
    return 1;
}

static el_status find_columns(layout *self, const el_name_list *cells, el_error *err)
{
    self->width = EL_MAX(EL_MAX(width_of(cells), width_of(&self->header)), 2);
    self->file = file_column(&self->header);
    if (!names_image(cell_at(cells, self->file)) && image_column(cells) != NONE)
        self->file = image_column(cells);
    self->set = NONE;
    find_heading(&self->header, set_headings, &self->set);
    self->class = class_column(&self->header);
    if (self->class == NONE) self->class = infer_class_column(self, cells);
    if (self->class != NONE && self->class != self->file) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "it is not clear which of its %zu columns has the class; give it a header that "
                   "calls that one \"label\"",
                   self->width);
}

static bool is_repeated_header(const layout *self, const el_name_list *cells)
{
    return *cell_at(cells, self->file) &&
           el_same(cell_at(cells, self->file), cell_at(&self->header, self->file)) &&
           el_same(cell_at(cells, self->class), cell_at(&self->header, self->class));
}

/* What spreadsheets, pandas and databases write where there is no value. */
static bool is_missing(const char *text)
{
    static const char *const marks[] = {"", "#N/A", "N/A", "NaN", "NULL"};
    for (size_t i = 0; i < EL_COUNT(marks); i++)
        if (strcasecmp(text, marks[i]) == 0) return true;
    return *text == '#' && (el_ends_with(text, "!") || el_ends_with(text, "?"));
}

static el_status check_row(const layout *self, const el_name_list *cells, const char *set,
                           el_error *err)
{
    const char *file = cell_at(cells, self->file);
    const char *class = cell_at(cells, self->class);
    if (width_of(cells) > self->width)
        return el_fail(err, EL_INVALID,
                       "it has %zu cells, not %zu; a name with '%c' in it needs double quotes",
                       width_of(cells), self->width, self->start.delimiter);
    if (!*file) return el_fail(err, EL_INVALID, "it names no image");
    if (is_missing(class)) return el_fail(err, EL_INVALID, "\"%.200s\" has no class", file);
    if (strpbrk(class, "\r\n"))
        return el_fail(err, EL_INVALID, "its class has a line break; is a quote never closed?");
    if (el_same(cell_at(cells, self->set), set)) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "its %s is \"%.100s\", and the first row's \"%.100s\"; give each set a file of "
                   "its own, or remove that column",
                   cell_at(&self->header, self->set), cell_at(cells, self->set), set);
}

static el_status add_row(const layout *self, const el_name_list *cells, uint32_t line,
                         el_labels *out, el_error *err)
{
    char text[EL_CSV_CELL_LIMIT_BYTES + 1];
    el_copy(text, sizeof text, cell_at(cells, self->file));
    for (char *slash = text; (slash = strchr(slash, '\\'));)
        *slash = '/';
    EL_TRY(el_name_list_add(&out->files, el_starts_with(text, "./") ? text + 2 : text, line, false,
                            err));
    el_copy(text, sizeof text, cell_at(cells, self->class));
    if (is_heading(cell_at(&self->header, self->class), box_headings))
        text[strcspn(text, " ")] = '\0';
    return el_name_list_add(&out->classes, text, line, false, err);
}

/* A first row whose file has an unusual ending, or none, must not pass for a header. */
static el_status check_header(const layout *self, const el_labels *labels, el_error *err)
{
    const char *file = cell_at(&self->header, self->file);
    const char *class = cell_at(&self->header, self->class);
    for (size_t i = 0; strpbrk(file, "./\\") && i < labels->classes.count; i++)
        if (el_same(class, el_name_list_at(&labels->classes, i)))
            return el_fail(err, EL_INVALID,
                           "it is not clear whether \"%.200s\" is an image or a heading; add the "
                           "header \"file,label\"",
                           file);
    return EL_OK;
}

/* Under an unknown heading, values that never repeat are row numbers or measurements. */
static el_status check_inferred(const layout *self, const el_labels *labels, el_error *err)
{
    const el_name_list *classes = &labels->classes;
    const char *heading = cell_at(&self->header, self->class);
    if (width_of(&self->header) < 2 || class_column(&self->header) != NONE ||
        classes->count < ROWS_TO_REPEAT_A_CLASS)
        return EL_OK;
    el_name_list sorted = {0};
    el_status status = EL_OK;
    for (size_t i = 0; status == EL_OK && i < classes->count; i++)
        status = el_name_list_add(&sorted, el_name_list_at(classes, i), 0, false, err);
    el_name_list_sort(&sorted);
    bool repeats = false;
    for (size_t i = 1; !repeats && i < sorted.count; i++)
        repeats = el_same(el_name_list_at(&sorted, i - 1), el_name_list_at(&sorted, i));
    el_name_list_deinit(&sorted);
    if (status != EL_OK || repeats) return status;
    return el_fail(
        err, EL_INVALID,
        "no two rows have the same \"%.100s\", so it seems to be no class; if it is one, "
        "call that column \"label\"",
        heading);
}

static el_status read_rows(layout *self, const char *text, el_name_list *cells, el_labels *out,
                           el_error *err)
{
    EL_TRY(find_delimiter(self, text, cells, err));
    EL_TRY(find_columns(self, cells, err));
    char set[EL_CSV_CELL_LIMIT_BYTES + 1];
    el_copy(set, sizeof set, cell_at(cells, self->set));
    for (el_csv csv = self->start;;) {
        EL_TRY(el_csv_read_row(&csv, cells, err));
        if (cells->count == 0) break;
        bool is_comment = *cell_at(cells, 0) == '#' && image_column(cells) == NONE &&
                          width_of(cells) < self->width;
        if (is_comment || is_repeated_header(self, cells)) continue;
        if (check_row(self, cells, set, err) != EL_OK) {
            el_error_prefix(err, "line %" PRIu32, csv.line);
            return EL_INVALID;
        }
        EL_TRY(add_row(self, cells, csv.line, out, err));
    }
    if (out->files.count == 0) return el_fail(err, EL_INVALID, "it names no images");
    EL_TRY(check_header(self, out, err));
    return check_inferred(self, out, err);
}

el_status el_labels_parse(el_labels *out, const uint8_t *bytes, size_t count, el_error *err)
{
    char *text;
    EL_TRY(el_csv_decode(bytes, count, &text, err));
    layout self = {0};
    el_name_list cells = {0};
    el_status status = read_rows(&self, text, &cells, out, err);
    el_name_list_deinit(&cells);
    el_name_list_deinit(&self.header);
    free(text);
    return status;
}

el_status el_labels_read(el_labels *out, const char *path, el_error *err)
{
    if (el_is_devkit(path)) return el_devkit_read(out, path, err);
    char *bytes;
    size_t count;
    EL_TRY(el_read_file(path, EL_LABELS_LIMIT_BYTES, EL_INVALID, &bytes, &count, err));
    el_status status = el_labels_parse(out, (const uint8_t *)bytes, count, err);
    free(bytes);
    if (status != EL_OK) el_error_prefix(err, "%s", path);
    return status;
}

void el_labels_deinit(el_labels *labels)
{
    el_name_list_deinit(&labels->files);
    el_name_list_deinit(&labels->classes);
}
