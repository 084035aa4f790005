/* Renders a program's table of options, on standard output. */
#ifndef EL_COMMON_CLI_HELP_H
#define EL_COMMON_CLI_HELP_H

#include "common/cli/options.h"

void el_help_print(const el_command *command);
void el_help_print_man_page(const el_command *command);

#endif
