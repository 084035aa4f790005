#include "common/cli/help.h"

#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

enum { HELP_COLUMN = 27, WIDTH = 96 };

static void print_indented(const char *lines)
{
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        printf("  %.*s\n", length, lines);
        lines += length + (lines[length] != '\0');
    }
}

static void print_option(const el_option *option)
{
    const char *help = option->help;
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("  ");
    column += printf("--%s %s", option->name, option->value_name ? option->value_name : "");
    while (*help) {
        int length = (int)strcspn(help, " ");
        if (column + 1 + length > WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", EL_MAX(HELP_COLUMN - column, 1), "", length, help);
        help += length + (help[length] != '\0');
    }
    putchar('\n');
}

void el_help_print(const el_command *command)
{
    printf("%s: %s\n\nUsage:\n", command->name, command->summary);
    print_indented(command->usage);
    printf("\n%s\nOptions:\n", command->description);
    print_option(
        &(el_option){.name = "help", .help = "show this text; --man prints it as a man page"});
    print_option(&(el_option){.name = "version", .help = "show the version"});
    print_option(&(el_option){.name = "bash-completion", .help = "print its completion script"});
    for (size_t i = 0; i < command->option_count; i++) {
        const el_option *option = &command->options[i];
        if (option->heading) printf("\n%s:\n", option->heading);
        print_option(option);
    }
    printf("\nExamples:\n");
    print_indented(command->examples);
}

static void print_roff(const char *text, size_t length)
{
    printf("\\&");
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '-' || text[i] == '\\') putchar('\\');
        putchar(text[i]);
    }
}

/* Lines are filled into paragraphs, except that an indented one is a term and its meaning. */
static void print_prose(const char *line, size_t length)
{
    size_t start = strspn(line, " ");
    if (length == 0) printf(".PP\n");
    if (start > 0) {
        size_t term = strcspn(line + start, " \n");
        printf(".TP\n");
        print_roff(line + start, term);
        putchar('\n');
        start += term + strspn(line + start + term, " ");
    }
    if (start == length) return;
    print_roff(line + start, length - start);
    putchar('\n');
}

/* A line of its own, with a hanging indent if it is too long. */
static void print_command(const char *line, size_t length)
{
    printf(".in +4n\n.ti -4n\n");
    print_roff(line, length);
    printf("\n.in\n");
}

static void print_section(const char *title, const char *lines,
                          void (*print_line)(const char *line, size_t length))
{
    printf(".SH %s\n", title);
    while (*lines) {
        size_t length = strcspn(lines, "\n");
        print_line(lines, length);
        lines += length + (lines[length] != '\0');
    }
}

void el_help_print_man_page(const el_command *command)
{
    printf(".TH %s 1 \"\" \"Elastic Train %s\"\n", command->name, ELASTIC_VERSION);
    printf(".nh\n.ad l\n.SH NAME\n%s \\- %s\n", command->name, command->summary);
    print_section("SYNOPSIS", command->usage, print_command);
    print_section("DESCRIPTION", command->description, print_prose);
    printf(".SH OPTIONS\n");
    for (size_t i = 0; i < command->option_count; i++) {
        const el_option *option = &command->options[i];
        if (option->heading) printf(".SS %s\n", option->heading);
        printf(".TP\n\\fB");
        if (option->letter) printf("\\-%c, ", option->letter);
        printf("\\-\\-");
        print_roff(option->name, strlen(option->name));
        printf("\\fR %s\n", option->value_name ? option->value_name : "");
        print_roff(option->help, strlen(option->help));
        putchar('\n');
    }
    print_section("EXAMPLES", command->examples, print_command);
}
