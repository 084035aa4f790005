#include "common/cli/completion.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

enum { SUBCOMMAND_LIMIT = 16 };

static const char NAME_LETTERS[] = "abcdefghijklmnopqrstuvwxyz0123456789-";

typedef struct {
    char name[32];
    char usage[256]; /* its line */
} subcommand;

typedef struct {
    subcommand items[SUBCOMMAND_LIMIT];
    size_t count;
} subcommands;

/* What follows the tables. It splits the line itself, as COMP_WORDS is also cut at each = and :.
 * File names are left to readline, which knows how to quote them. */
static const char SCRIPT[] =
    "    local line=${COMP_LINE:0:COMP_POINT} words word option='' operand='' ended='' choices=''\n"
    "    # shellcheck disable=SC2162 # a backslash keeps a space within its word\n"
    "    read -a words <<<\"$line.\"\n"
    "    local current=${words[-1]%.} prefix=''\n"
    "    for word in \"${words[@]:1:${#words[@]}-2}\"; do\n"
    "        if [[ $option ]]; then\n"
    "            option=''\n"
    "        elif [[ $word == -- ]]; then\n"
    "            ended=yes\n"
    "        elif [[ ! $ended && $word == -* ]]; then\n"
    "            [[ ${values[$word]+set} ]] && option=$word\n"
    "        elif [[ ! $operand ]]; then\n"
    "            operand=$word\n"
    "            [[ $runs_scripts && $word != *.json ]] && ended=yes\n"
    "        fi\n"
    "    done\n"
    "    if [[ ! $ended && ! $option && $current == --*=* ]]; then\n"
    "        option=${current%%=*} current=${current#*=}\n"
    "        [[ $COMP_WORDBREAKS == *=* ]] || prefix=$option=\n"
    "    fi\n"
    "    if [[ $option ]]; then\n"
    "        case ${values[$option]-} in\n"
    "        DIR) compopt -o dirnames ;;\n"
    "        FILE | PATH) compopt -o default ;;\n"
    "        *'|'*) choices=${values[$option]//|/ } ;;\n"
    "        esac\n"
    "    elif [[ ! $ended && $current == -* ]]; then\n"
    "        choices=\"$options ${subcommands[${operand:-.}]-}\"\n"
    "    elif [[ ! $operand && ${#subcommands[@]} -gt 0 ]]; then\n"
    "        choices=${!subcommands[*]}\n"
    "    else\n"
    "        compopt -o default\n"
    "    fi\n"
    "    mapfile -t COMPREPLY < <(compgen -P \"$prefix\" -W \"$choices\" -- \"$current\")\n";

static void add_subcommand(subcommands *found, const char *line, size_t length)
{
    const char *word = line + strcspn(line, " \n");
    if (el_starts_with(word, " [options]")) word += strlen(" [options]");
    if (*word != ' ' || !islower((unsigned char)*++word)) return;
    EL_ASSERT(found->count < SUBCOMMAND_LIMIT);
    subcommand *added = &found->items[found->count++];
    el_format(added->name, sizeof added->name, "%.*s", (int)strspn(word, NAME_LETTERS), word);
    el_format(added->usage, sizeof added->usage, "%.*s", (int)length, line);
}

static void find_subcommands(const char *lines, subcommands *found)
{
    while (*lines) {
        size_t length = strcspn(lines, "\n");
        add_subcommand(found, lines, length);
        lines += length + (lines[length] != '\0');
    }
}

static bool names(const subcommand *sub, const el_option *option)
{
    for (const char *next = sub->usage; (next = strstr(next, "--"));) {
        next += 2;
        if (strspn(next, NAME_LETTERS) == strlen(option->name) &&
            el_starts_with(next, option->name))
            return true;
    }
    return false;
}

static bool is_common(const subcommands *all, const el_option *option)
{
    for (size_t i = 0; i < all->count; i++)
        if (names(&all->items[i], option)) return false;
    return true;
}

static void print_options(const el_command *command, const subcommands *all)
{
    printf("    local options='--help --version");
    for (size_t i = 0; i < command->option_count; i++)
        if (is_common(all, &command->options[i])) printf(" --%s", command->options[i].name);
    printf("'\n");
}

static void print_subcommands(const el_command *command, const subcommands *all)
{
    printf("    local -A subcommands=()\n");
    for (const subcommand *sub = all->items; sub < all->items + all->count; sub++) {
        /* Appending, as a subcommand may have several lines. */
        printf("    subcommands[%s]+='", sub->name);
        for (size_t i = 0; i < command->option_count; i++) {
            const el_option *option = &command->options[i];
            if (names(sub, option) || (strstr(sub->usage, "[options]") && !is_common(all, option)))
                printf(" --%s", option->name);
        }
        printf("'\n");
    }
}

static void print_values(const el_command *command)
{
    printf("    local -A values=(\n");
    for (size_t i = 0; i < command->option_count; i++) {
        const el_option *option = &command->options[i];
        if (!option->value_name) continue;
        printf("        [--%s]='%s'\n", option->name, option->value_name);
        if (option->letter) printf("        [-%c]='%s'\n", option->letter, option->value_name);
        if (!option->torchrun || !strchr(option->name, '-')) continue;
        printf("        [--");
        for (const char *next = option->name; *next; next++)
            putchar(*next == '-' ? '_' : *next);
        printf("]='%s'\n", option->value_name);
    }
    printf("    )\n");
}

void el_completion_print(const el_command *command)
{
    subcommands all = {0};
    find_subcommands(command->usage, &all);
    char function[64];
    el_format(function, sizeof function, "_%s", command->name);
    for (char *next = function; (next = strchr(next, '-'));)
        *next = '_';

    printf("# Completion for bash, as printed by %s --bash-completion.\n", command->name);
    printf("%s() {\n", function);
    print_options(command, &all);
    print_subcommands(command, &all);
    print_values(command);
    printf("    local runs_scripts='%s'\n", command->claim ? "yes" : "");
    printf("%s}\ncomplete -F %s %s\n", SCRIPT, function, command->name);
}
