#include "common/cli/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/cli/completion.h"
#include "common/cli/help.h"

enum { OPTION_LIMIT = 96 };

void el_words_add(el_words *words, const char *word)
{
    if (words->count == EL_WORDS_LIMIT)
        words->overflowed = true;
    else
        words->items[words->count++] = word;
}

void el_words_add_option(el_words *words, const char *option, const char *value)
{
    if (!value) return;
    el_words_add(words, option);
    el_words_add(words, value);
}

static bool within(const el_option *option, double value)
{
    return value >= option->min && value <= option->max;
}

static el_status set_flag(const el_option *option, const char *value, el_error *err)
{
    *option->flag = el_same(value, "1") || el_same(value, "true");
    if (*option->flag || el_same(value, "0") || el_same(value, "false")) return EL_OK;
    return el_fail(err, EL_INVALID, "expected 1, true, 0 or false, not \"%s\"", value);
}

static el_status set_range(const el_option *option, const char *value, el_error *err)
{
    char low[48];
    bool valid = el_copy(low, sizeof low, value);
    char *high = strchr(low, ':');
    if (high) *high++ = '\0';
    el_range *range = option->range;
    valid = valid && el_parse_integer(low, &range->min) &&
            el_parse_integer(high ? high : low, &range->max) && range->min <= range->max &&
            within(option, (double)range->min) && within(option, (double)range->max);
    if (valid) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "expected N or MIN:MAX with %.0f <= MIN <= MAX <= %.0f, not \"%s\"", option->min,
                   option->max, value);
}

static el_status set_value(const el_option *option, const char *value, el_error *err)
{
    if (option->flag) return set_flag(option, value, err);
    if (!*value) return el_fail(err, EL_INVALID, "needs a value (%s)", option->value_name);
    if (option->range) return set_range(option, value, err);
    if (option->text) *option->text = value;
    if (option->list) {
        el_words_add(option->list, value);
        if (option->list->count > EL_WORDS_LIMIT / 4)
            return el_fail(err, EL_INVALID, "may be given at most %d times", EL_WORDS_LIMIT / 4);
    }
    if (option->integer &&
        !(el_parse_integer(value, option->integer) && within(option, (double)*option->integer)))
        return el_fail(err, EL_INVALID, "expected a whole number from %.0f to %.0f, not \"%s\"",
                       option->min, option->max, value);
    if (option->real && !(el_parse_real(value, option->real) && within(option, *option->real)))
        return el_fail(err, EL_INVALID, "expected a number from %.10g to %.10g, not \"%s\"",
                       option->min, option->max, value);
    return EL_OK;
}

static bool is_named(const el_option *option, const char *name, const char *hyphenated)
{
    if (name[1] != '-') return option->letter && name[1] == option->letter;
    return el_same((option->torchrun ? hyphenated : name) + 2, option->name);
}

/* The one option that begins with `start`, if torchrun has it. */
static const el_option *complete(const el_command *command, const char *start)
{
    const el_option *found = NULL;
    for (size_t i = 0; i < command->option_count; i++) {
        if (!el_starts_with(command->options[i].name, start)) continue;
        if (found) return NULL;
        found = &command->options[i];
    }
    return found && found->torchrun ? found : NULL;
}

static el_status find_option(const el_command *command, const char *word, const el_option **out,
                             el_error *err)
{
    char name[128];
    char hyphenated[sizeof name];
    el_format(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    el_copy(hyphenated, sizeof hyphenated, name);
    for (char *next = hyphenated; (next = strchr(next, '_'));)
        *next = '-';
    el_suggestion suggestion = {.typed = name + strspn(name, "-")};
    el_suggestion_offer(&suggestion, "help");
    for (size_t i = 0; i < command->option_count; i++) {
        *out = &command->options[i];
        el_suggestion_offer(&suggestion, (*out)->name);
        /* Only a value may follow a letter, so -max is no -m. */
        bool glued = name[1] != '-' && strlen(name) > 2 && !isdigit((unsigned char)name[2]);
        if (!glued && is_named(*out, name, hyphenated)) return EL_OK;
    }
    *out = el_starts_with(name, "--") ? complete(command, hyphenated + 2) : NULL;
    if (*out) return EL_OK;
    if (!el_suggestion_is_close(&suggestion))
        return el_fail(err, EL_INVALID, "unknown option %s; --help lists the options", name);
    return el_fail(err, EL_INVALID, "unknown option %s; did you mean --%s?", name, suggestion.best);
}

static bool are_synonyms(const el_option *a, const el_option *b)
{
    return a->flag == b->flag && a->text == b->text && a->list == b->list &&
           a->integer == b->integer && a->real == b->real && a->range == b->range;
}

static void mark_given(const el_command *command, const el_option *option, bool *given)
{
    for (size_t i = 0; i < command->option_count; i++)
        given[i] |= are_synonyms(option, &command->options[i]);
}

/* The value within `--name=value`, `-L=value` or `-Lvalue`, or NULL. */
static const char *attached_value(const char *word)
{
    if (word[1] != '-') return word[2] ? word + 2 + (word[2] == '=') : NULL;
    const char *equals = strchr(word, '=');
    return equals ? equals + 1 : NULL;
}

/* Parses the option at argv[*index], and leaves *index on its last word. */
static el_status parse_option(const el_command *command, char **argv, int *index, bool *given,
                              el_error *err)
{
    const el_option *option;
    EL_TRY(find_option(command, argv[*index], &option, err));
    const char *value = attached_value(argv[*index]);
    const char *following = argv[*index + 1];
    if (!value && option->flag) {
        value = "true";
    } else if (!value && following && !el_starts_with(following, "--")) {
        value = following;
        ++*index;
    }
    mark_given(command, option, given);
    /* An empty text is how torchrun's options are left at their defaults. */
    if (value && !*value && option->torchrun && option->text) return EL_OK;
    el_status status = set_value(option, value ? value : "", err);
    if (status != EL_OK) el_error_prefix(err, "--%s", option->name);
    return status;
}

static el_status read_variable(const el_command *command, const el_option *option,
                               const char *prefix, bool *given, el_error *err)
{
    char name[128];
    el_format(name, sizeof name, "%s%s", prefix, option->name);
    for (char *next = name; *next; next++)
        *next = (char)(*next == '-' ? '_' : toupper((unsigned char)*next));
    const char *value = getenv(name);
    if (!value || !*value) return EL_OK;
    mark_given(command, option, given);
    el_status status = set_value(option, value, err);
    if (status != EL_OK) el_error_prefix(err, "%s", name);
    return status;
}

typedef enum { LISTS, LAUNCH_FLAGS, THE_REST } variable_kind;

static bool is_of_kind(const el_option *option, variable_kind kind)
{
    if (kind == LAUNCH_FLAGS) return option->flag && option->torchrun;
    return (option->list != NULL) == (kind == LISTS);
}

/* A list's variable is read before the command line, which adds to it. Any other is read only if
 * its option was not given: at the end, unless it may bear on what the first operand is. */
static el_status read_variables(const el_command *command, variable_kind kind, bool *given,
                                el_error *err)
{
    for (int pet = 0; command->reads_environment && pet < 2; pet++) {
        for (size_t i = 0; i < command->option_count; i++) {
            const el_option *option = &command->options[i];
            if (is_of_kind(option, kind) && !given[i] && (option->torchrun || !pet))
                EL_TRY(read_variable(command, option, pet ? "PET_" : "ELASTIC_", given, err));
        }
    }
    return EL_OK;
}

static bool answer(const el_command *command, const char *word)
{
    if (el_same(word, "--help") || el_same(word, "-h"))
        el_help_print(command);
    else if (el_same(word, "--man"))
        el_help_print_man_page(command);
    else if (el_same(word, "--bash-completion"))
        el_completion_print(command);
    else if (el_same(word, "--version"))
        printf("%s (Elastic Train) %s\n", command->name, ELASTIC_VERSION);
    else
        return false;
    return true;
}

el_status el_options_parse(const el_command *command, int argc, char **argv, el_words *operands,
                           bool *answered, el_error *err)
{
    EL_ASSERT(command->option_count <= OPTION_LIMIT);
    bool given[OPTION_LIMIT] = {false};
    bool options_ended = false;
    *answered = false;
    EL_TRY(read_variables(command, LISTS, given, err));
    for (int i = 1; i < argc && !*answered; i++) {
        if (options_ended || argv[i][0] != '-') {
            EL_TRY(read_variables(command, LAUNCH_FLAGS, given, err));
            if (operands->count == 0 && command->claim &&
                command->claim(command->claimant, argv + i))
                break;
            el_words_add(operands, argv[i]);
        } else if (el_same(argv[i], "--")) {
            options_ended = true;
        } else if (answer(command, argv[i])) {
            *answered = true;
        } else {
            EL_TRY(parse_option(command, argv, &i, given, err));
        }
    }
    return *answered ? EL_OK : read_variables(command, THE_REST, given, err);
}
