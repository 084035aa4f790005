/* Rows of delimited text, as in RFC 4180 and as spreadsheets save them. */
#ifndef EL_TRAINER_DATA_CSV_H
#define EL_TRAINER_DATA_CSV_H

#include "trainer/data/name_list.h"

enum { EL_CSV_CELL_LIMIT_BYTES = 1 << 16 };

/* Gives the text in UTF-8, with a NUL at its end and none before; free it. It is UTF-16 after such
 * a byte-order mark, and otherwise UTF-8 or, failing that, Windows-1252. */
el_status el_csv_decode(const uint8_t *bytes, size_t count, char **out, el_error *err);

/* Set the first two and zero the rest. A copy goes on from the same place. */
typedef struct {
    const char *next;
    char delimiter; /* ' ' stands for any run of spaces and tabs */
    uint32_t lines_done;
    uint32_t line; /* on which the last row began */
} el_csv;

/* Replaces `cells` with the next row that has any text, or with none at the end. Cells lose their
 * quotes and the spaces around them. Errors name the line. */
el_status el_csv_read_row(el_csv *csv, el_name_list *cells, el_error *err);

#endif
