/* What every unit test includes: cmocka, and a few helpers. */
#ifndef EL_TESTS_SUPPORT_H
#define EL_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "common/base/files.h"

/* Ends the test unless `call` gives EL_OK; shows the message of the el_error named `err`. */
#define assert_ok(call) ((call) == EL_OK ? (void)0 : stop_test(__FILE__, __LINE__, err.message, ""))
#define assert_contains(text, part)                                                                \
    (strstr(text, part) ? (void)0 : stop_test(__FILE__, __LINE__, text, part))
_Noreturn void stop_test(const char *file, int line, const char *text, const char *missing);

/* A test whose *state is the path of an empty folder, which is removed afterwards. */
#define folder_test(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, make_test_folder, remove_test_folder)
int make_test_folder(void **state);
int remove_test_folder(void **state);

#endif
