/* Renders a program's table of options as a script for bash, on standard output.
 *
 * A line of the usage whose first operand is a word in lower case declares a subcommand. An option
 * that such lines name is offered after their subcommands only, and after any whose line says
 * [options]. Values are completed by their names: DIR, FILE, PATH, or choices such as on|off. */
#ifndef EL_COMMON_CLI_COMPLETION_H
#define EL_COMMON_CLI_COMPLETION_H

#include "common/cli/options.h"

void el_completion_print(const el_command *command);

#endif
