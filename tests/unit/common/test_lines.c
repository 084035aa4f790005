#include "support.h"

#include <sys/socket.h>

#include "common/base/channel.h"
#include "common/base/json.h"

static void add(el_lines *lines, const char *text)
{
    assert_true(el_lines_add(lines, text, strlen(text)));
}

/* The "n" of the next message, or -1 if there is none. */
static int64_t take(el_lines *lines)
{
    json_t *message = el_lines_take(lines);
    int64_t number = message ? el_json_integer(message, "n") : -1;
    json_decref(message);
    return number;
}

static void a_message_waits_for_its_newline(void **unused)
{
    (void)unused;
    el_lines lines = {0};
    add(&lines, "{\"n\":1}\n{\"n\"");
    assert_int_equal(take(&lines), 1);
    add(&lines, ":2}");
    assert_int_equal(take(&lines), -1);
    add(&lines, "\n");
    assert_int_equal(take(&lines), 2);
    assert_true(el_lines_empty(&lines));
    el_lines_deinit(&lines);
}

static void lines_that_hold_no_object_are_dropped(void **unused)
{
    (void)unused;
    el_lines lines = {0};
    add(&lines, "\n[1]\n{\"torn\n{\"n\":3}\n");
    assert_int_equal(take(&lines), 3);
    assert_false(el_lines_add_json(&lines, NULL));
    el_lines_deinit(&lines);
}

static void an_endless_line_meets_the_limit(void **unused)
{
    (void)unused;
    el_lines lines = {0};
    const char block[4096] = {0};
    for (size_t i = 0; i < EL_LINE_LIMIT_BYTES / sizeof block; i++)
        assert_true(el_lines_add(&lines, block, sizeof block));
    assert_false(el_lines_add(&lines, block, 1));
    el_lines_deinit(&lines);
}

static void more_than_a_socket_holds_arrives_in_order(void **unused)
{
    (void)unused;
    enum { COUNT = 50000 };
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    el_lines sent = {0};
    el_lines received = {0};
    assert_true(el_lines_read(&received, ends[1]));
    for (int n = 0; n < COUNT; n++)
        assert_true(el_lines_add_json(&sent, json_pack("{s:i, s:s}", "n", n, "text", "a\nb")));
    for (int64_t expected = 0; expected < COUNT;) {
        assert_true(el_lines_send(&sent, ends[0]) && el_lines_read(&received, ends[1]));
        for (int64_t n = take(&received); n >= 0; n = take(&received))
            assert_int_equal(n, expected++);
    }

    el_close(&ends[1]);
    add(&sent, "{}\n");
    assert_false(el_lines_send(&sent, ends[0]));
    assert_false(el_lines_read(&received, ends[0]));
    el_close(&ends[0]);
    el_lines_deinit(&sent);
    el_lines_deinit(&received);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_waits_for_its_newline),
        cmocka_unit_test(lines_that_hold_no_object_are_dropped),
        cmocka_unit_test(an_endless_line_meets_the_limit),
        cmocka_unit_test(more_than_a_socket_holds_arrives_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
