/* Labels files as people and spreadsheets write them. */
#include "support.h"

#include "common/base/text.h"
#include "trainer/data/classes.h"
#include "trainer/data/csv.h"
#include "trainer/data/labels.h"

/* Gives "FILE=CLASS " for each row, or the error. */
static const char *parse(const char *bytes, size_t count)
{
    static el_error result;
    el_labels labels = {0};
    if (el_labels_parse(&labels, (const uint8_t *)bytes, count, &result) == EL_OK) {
        *result.message = '\0';
        for (size_t i = 0; i < labels.files.count; i++)
            el_append(result.message, sizeof result.message, "%s=%s ",
                      el_name_list_at(&labels.files, i), el_name_list_at(&labels.classes, i));
    }
    el_labels_deinit(&labels);
    return result.message;
}

static void every_spelling_gives_the_same_rows(void **state)
{
    (void)state;
    static const char *const spellings[] = {
        "a/1.jpg,café\n2.png,dog\n",
        "\xEF\xBB\xBFpath,label\r\na/1.jpg,café\r\n2.png,dog",
        "a/1.jpg,caf\xE9\r2.png,dog\r\x1a",
        "sep=;\r\nBild;Klasse\r\na\\1.jpg;café\r\n.\\2.png;dog\r\n",
        "File name\tClass\na/1.jpg\tcafé\n2.png\tdog\n",
        "a/1.jpg | café\n2.png | dog\n",
        "a/1.jpg   café \n2.png\tdog\n",
        "\"path\",\"label\"\n\"a/1.jpg\", \"café\"\n\"2.png\" ,\" dog\xC2\xA0\"\n",
        "My images, labelled,,\n,,\n,path,label,\n,a/1.jpg,café,\n,,\n\n,2.png,dog,\n,,\n",
        "Scans (.png) and *.jpg;;\n;Bild;Klasse\n;a/1.jpg;café\n;2.png;dog\n",
        ",,café,a/1.jpg\n,,dog,2.png\n",
        "café,a/1.jpg\ndog,2.png\n",
        ",id,label,note,filename\n0,7,café,\"one,\r\ntwo\",a/1.jpg\n1,8,dog,,2.png\n",
        "# made from 1.jpg\npath,label\na/1.jpg,café\n# more\n\xEF\xBB\xBFpath,label\n2.png,dog\n",
        "path,class,label,split\na/1.jpg,x,café,train\n2.png,y,dog,train\n",
        "a/1.jpg\tcafé\t0\t32\t44\t62\n2.png\tdog\t52\t55\t57\t59\n",
    };
    for (size_t i = 0; i < EL_COUNT(spellings); i++)
        assert_string_equal(parse(spellings[i], strlen(spellings[i])), "a/1.jpg=café 2.png=dog ");
    static const char little[] = "\xFF\xFEx\0.\0j\0p\0g\0\t\0\xE9\0\r\0\n\0";
    static const char big[] = "\xFE\xFF\0x\0.\0j\0p\0g\0\t\0\xE9";
    assert_string_equal(parse(little, sizeof little - 1), "x.jpg=é ");
    assert_string_equal(parse(big, sizeof big - 1), "x.jpg=é ");
    assert_contains(parse(big + 2, sizeof big - 3), "save it as CSV in UTF-8");
}

static void cells_keep_their_text_and_a_doubt_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\"a,\"\"b\"\".jpg\",\"x;y\"\n", "a,\"b\".jpg=x;y "},
        {"my 5\" disk.jpg;big, old\n", "my 5\" disk.jpg=big, old "},
        {"id,breed\n000bec,boston_bull\n", "000bec=boston_bull "},
        {"ImageId,PredictionString\nv_1,n03 85 1 499 272 n03 1 2 3 4 \n", "v_1=n03 "},
        {"", "it starts with no row of an image and its class"},
        {"1.jpg\n2.jpg\n", "it starts with no row of an image and its class"},
        {"1,cat\n2,dog\n", "add the header \"file,label\""},
        {"path,label\n", "it starts with no row"},
        {"0.GIF,eel\n1.jfif,cat\n2.jpg,dog\n", "0.GIF=eel 1.jfif=cat 2.jpg=dog "},
        {"1.raw,cat\n2.jpg,cat\n", "whether \"1.raw\" is an image or a heading"},
        {"idx,file\n0,a.jpg\n1,b\n2,c\n3,d\n4,e\n5,f\n6,g\n7,h\n8,i\n9,j\n", "the same \"idx\""},
        {"y,file\n0,a.jpg\n1,b\n2,c\n3,d\n4,e\n5,f\n6,g\n7,h\n8,i\n0,j\n", "i=8 j=0 "},
        {"1.jpg,cat\n2.jpg;dog\n", "line 2: \"2.jpg;dog\" has no class"},
        {"id,path\n0,1.jpg\n", "which of its 2 columns has the class"},
        {"1.jpg,0\n2.jpg,nan\n", "line 2: \"2.jpg\" has no class"},
        {"PK\3\4", "it is a workbook"},
        {"1.jpg,\n2.jpg,dog\n", "line 1: \"1.jpg\" has no class"},
        {"1.jpg,cat\r\n\r\n2.jpg,#N/A\r\n", "line 3: \"2.jpg\" has no class"},
        {"1.jpg,cat\r,dog\r", "line 2: it names no image"},
        {"1.jpg,cat\n2.jpg,big, old\n", "line 2: it has 3 cells, not 2"},
        {"1.jpg,cat\n2.jpg,\"dog\n", "line 2: a quote is never closed"},
        {"1.jpg,\"cat\n2.jpg,\"dog\n", "line 1: its class has a line break"},
        {"1.jpg,cat,3,x\n", "which of its 4 columns has the class"},
        {"1.jpg,0,1,0\n", "which of its 4 columns has the class"},
        {"path,category,species\n1.jpg,bird,wren\n", "calls that one \"label\""},
        {"path,label,split\n1.jpg,a,train\n2.jpg,b,test\n", "line 3: its split is \"test\""},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++)
        assert_contains(parse(cases[i][0], strlen(cases[i][0])), cases[i][1]);
}

static void a_slip_does_not_become_a_class(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"cat", "Cat", "dog", "two spellings of one class"},
        {"cat", "cat.", "dog", "two spellings of one class"},
        {"cat", "ｃａｔ", "dog", "two spellings of one class"},
        {"café", "cafe\xCC\x81", "dog", "two spellings of one class"},
        {"0", "about 1", "1", "line 2 has the class \"about 1\", where other rows have numbers"},
        {"0", "NA", "NA", "where other rows have numbers"},
        {"a", "A", "C++", "classes: A C++ a "},
        {"má", "mà", "ma", "classes: ma mà má "},
        {"7", "other", "other", "classes: 7 other "},
        {"0", "-1", "1", "line 2 has the class -1, which may mean"},
        {"-1", "1", "1", "classes: -1 1 "},
        {"2.000e+00", "0", "2", "classes: 0 1 2 "},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        el_name_list column = {0};
        el_classes classes = {0};
        for (uint32_t row = 0; row < 3; row++)
            assert_ok(el_name_list_add(&column, cases[i][row], row + 1, false, &err));
        if (el_classes_from_column(&classes, &column, &err) == EL_OK) {
            el_copy(err.message, sizeof err.message, "classes: ");
            for (size_t label = 0; label < classes.names.count; label++)
                el_append(err.message, sizeof err.message, "%s ", classes.texts[label]);
        }
        assert_contains(err.message, cases[i][3]);
        el_classes_deinit(&classes);
        el_name_list_deinit(&column);
    }
}

static void a_cell_is_bounded(void **state)
{
    (void)state;
    static char text[2 * EL_CSV_CELL_LIMIT_BYTES] = "1.jpg,a\n2.jpg,";
    memset(text + strlen(text), 'x', EL_CSV_CELL_LIMIT_BYTES + 1);
    assert_contains(parse(text, strlen(text)), "line 2: a cell has more than 65536 bytes");
    assert_contains(parse(text, strlen(text) - 1), "2.jpg=xxx");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_gives_the_same_rows),
        cmocka_unit_test(cells_keep_their_text_and_a_doubt_is_refused),
        cmocka_unit_test(a_slip_does_not_become_a_class),
        cmocka_unit_test(a_cell_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
