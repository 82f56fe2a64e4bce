/* Parses a command line by the tables. Flags may stand before or after operands. */
#include <string.h>

#include "cli/habits.h"
#include "common/members.h"
#include "common/text.h"

#define USAGE(error, ...) error_set(error, ERR_USAGE, __VA_ARGS__)

bool command_starts_with(const struct command *command, const char *word)
{
    size_t length = strcspn(command->name, " ");
    return strlen(word) == length && strncmp(command->name, word, length) == 0;
}

bool command_has_flag(const struct command *command, const struct flag *flag)
{
    size_t length = strlen(flag->name);
    for (const char *at = command->flags; at && *at; at = strchr(at, ' ') + 1) {
        if (strncmp(at, flag->name, length) == 0 && at[length] == ' ')
            return true;
    }
    return false;
}

bool command_lists_machine_flag(const struct command *command, const struct flag *flag)
{
    if (!strcmp(flag->name, "image") && !strncmp(command->operands, "IMAGE", strlen("IMAGE")))
        return false;
    return command->machine_flags && (flag->time ?: WHILE_STOPPED) >= command->machine_flags;
}

static bool flag_is_spelled(const struct flag *flag, const char *word)
{
    if (word[1] != '-')
        return flag->letters && strchr(flag->letters, word[1]);
    return !strcmp(word + 2, flag->name) || (flag->synonym && !strcmp(word + 2, flag->synonym));
}

const struct flag *command_find_flag(const struct command *command, const char *word,
                                     bool *is_setting)
{
    *is_setting = false;
    for (const struct flag *flag = command_flags; flag->name; flag++) {
        if (flag_is_spelled(flag, word) && command_has_flag(command, flag))
            return flag;
    }
    *is_setting = true;
    for (const struct flag *flag = machine_flags; flag->name; flag++) {
        if (flag_is_spelled(flag, word) && command->machine_flags)
            return flag;
    }
    return NULL;
}

static bool flag_store(const struct flag *flag, const char *text, json_t *target,
                       struct error *error)
{
    json_t *value = text ? flag->parse(text, error) : json_true();
    if (!value)
        return error_prefix(error, "--%s", flag->name);
    json_t *earlier = json_object_get(target, flag->field);
    if (flag->shape == FLAG_LIST && !json_is_array(value))
        value = json_pack("[o]", value);
    if (flag->shape == FLAG_LIST && json_is_array(earlier))
        json_array_extend(earlier, value);
    else if (flag->shape == FLAG_MAP && json_is_object(earlier))
        json_object_update(earlier, value);
    else
        json_object_set(target, flag->field, value);
    json_decref(value);
    return true;
}

/* `text` is the value that was joined to the flag, or NULL. `*at` moves on if the value is the next
 * argument. */
static bool flag_take(struct invocation *invocation, const char *word, const char *text, char ***at,
                      struct error *error)
{
    bool is_setting;
    const struct flag *flag = command_find_flag(invocation->command, word, &is_setting);
    json_t *target = is_setting ? invocation->settings : invocation->options;
    if (!flag) {
        USAGE(error, "`berth %s` has no flag %s", invocation->command->name, word);
        return habit_advise_flag(invocation->command, word, error);
    }
    text = text ?: flag->implied;
    if (!flag->value && text)
        return USAGE(error, "--%s takes no value", flag->name);
    if (flag->value && !text && !(text = *++*at))
        return USAGE(error, "--%s needs a value: %s", flag->name, flag->value);
    if (text && !*text && is_setting)
        return json_object_set_new(target, flag->field, json_null()) == 0;
    return flag_store(flag, text, target, error);
}

/* Short flags may be joined, as in -it, and the last may have its value, as in -p80. */
static bool flags_take(struct invocation *invocation, char ***at, struct error *error)
{
    const char *argument = **at;
    char word[64];
    if (argument[1] == '-') {
        const char *equals = strchr(argument, '=');
        snprintf(word, sizeof word, "%.*s", (int)strcspn(argument, "="), argument);
        return flag_take(invocation, word, equals ? equals + 1 : NULL, at, error);
    }
    /* Refuse a long flag with one dash. Otherwise -user would be -u with the value "ser". */
    snprintf(word, sizeof word, "-%.*s", (int)strcspn(argument, "="), argument);
    if (command_find_flag(invocation->command, word, &(bool){0}))
        return USAGE(error, "`berth %s` has no flag %s; did you mean %s?",
                     invocation->command->name, word + 1, word);
    for (const char *letter = argument + 1; *letter; letter++) {
        snprintf(word, sizeof word, "-%c", *letter);
        const struct flag *flag = command_find_flag(invocation->command, word, &(bool){0});
        if (flag && flag->value && letter[1])
            return flag_take(invocation, word, letter + 1 + (letter[1] == '='), at, error);
        if (!flag_take(invocation, word, NULL, at, error))
            return false;
    }
    return true;
}

/* As in Docker, a --volume that names a folder is a share. */
static void volumes_sort(json_t *settings)
{
    json_t *volumes = json_object_get(settings, "volumes");
    size_t given = json_array_size(volumes);
    for (size_t i = 0; i < json_array_size(volumes);) {
        if (!json_object_get(json_array_get(volumes, i), "folder")) {
            i++;
            continue;
        }
        json_array_append(member_array(settings, "shares"), json_array_get(volumes, i));
        json_array_remove(volumes, i);
    }
    if (given && !json_array_size(volumes))
        json_object_del(settings, "volumes");
}

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

const struct command *command_find(char **words, unsigned *count)
{
    for (const struct command *command = commands; *words && command->name; command++) {
        const char *second = strchr(command->name, ' ');
        *count = second ? 2 : 1;
        if (command_starts_with(command, words[0]) &&
            (!second || (words[1] && !strcmp(second + 1, words[1]))))
            return command;
    }
    return *words ? habit_find_command(words, count) : NULL;
}

static bool is_group(const char *word)
{
    for (const struct command *command = commands; command->name; command++)
        if (command_starts_with(command, word))
            return strchr(command->name, ' ');
    return false;
}

/* Returns what follows the command's words, or NULL. */
static char **command_take(struct invocation *invocation, char **arguments, struct error *error)
{
    unsigned count;
    invocation->command = command_find(arguments, &count);
    if (invocation->command)
        return arguments + count;
    bool has_group = is_group(arguments[0]);
    if (has_group && (!arguments[1] || is_help(arguments[1]))) {
        invocation->group = arguments[0];
        invocation->wants_help |= arguments[1] != NULL;
        USAGE(error, "`berth %s` needs one of these after it:", arguments[0]);
        for (const struct command *command = commands; command->name; command++)
            if (command_starts_with(command, arguments[0]))
                error_append(error, "%s", strchr(command->name, ' '));
        return NULL;
    }
    USAGE(error, "there is no command \"%.100s%s%.100s\"", arguments[0], has_group ? " " : "",
          has_group ? arguments[1] : "");
    habit_advise_command(arguments, error);
    return NULL;
}

struct operand_rule {
    unsigned least, most;
    bool takes_rest, repeats, takes_new_names;
};

static struct operand_rule operand_rule_read(const char *synopsis)
{
    struct operand_rule rule = {.repeats = strcmp(synopsis, "NAME...") == 0,
                                .takes_new_names = strcmp(synopsis, "NAME NEW...") == 0};
    for (const char *at = synopsis; *at && !rule.takes_rest; at += strspn(at, " ")) {
        rule.takes_rest = *at == '-';
        rule.most += !rule.takes_rest;
        rule.least += !rule.takes_rest && *at != '[';
        at += strcspn(at, " ");
    }
    return rule;
}

static bool operands_and_flags_take(struct invocation *invocation, char **at, struct error *error)
{
    const struct command *command = invocation->command;
    struct operand_rule rule = operand_rule_read(command->operands);
    unsigned count = 0;
    for (bool has_flags = true; *at && !invocation->rest; at++) {
        if (has_flags && strcmp(*at, "--") == 0) {
            has_flags = false;
            invocation->rest = rule.takes_rest && count == rule.most ? at + 1 : NULL;
        } else if (has_flags && is_help(*at)) {
            invocation->wants_help = true;
        } else if (has_flags && (*at)[0] == '-' && (*at)[1]) {
            if (flags_take(invocation, &at, error))
                continue;
            return rule.takes_rest && count == rule.most &&
                   error_append(error, " (if it is meant for the guest, put -- before it)");
        } else if (rule.repeats && **at) {
            json_array_append_new(invocation->names, text_from(*at));
            count++;
        } else if (rule.takes_new_names && count > 0 && **at) {
            json_array_append_new(invocation->new_names, text_from(*at));
            count++;
        } else if (count < rule.most && **at) {
            invocation->operands[count++] = *at;
        } else if (count == rule.most && rule.takes_rest) {
            invocation->rest = at;
        } else {
            return USAGE(error, "unexpected argument \"%s\"; usage: berth %s %s", *at,
                         command->name, command->operands);
        }
    }
    bool lacks_rest =
        strstr(command->operands, "-- CMD") && !(invocation->rest && *invocation->rest);
    if (invocation->wants_help || (count >= rule.least && !lacks_rest))
        return true;
    USAGE(error, "an argument is missing; usage: berth %s %s", command->name, command->operands);
    return count >= rule.least && error_append(error, "; `berth shell` gives a prompt");
}

bool invocation_parse(struct invocation *invocation, char **arguments, struct error *error)
{
    *invocation = (struct invocation){.names = json_array(),
                                      .new_names = json_array(),
                                      .settings = json_object(),
                                      .options = json_object()};
    if (!*arguments)
        return USAGE(error, "a command is missing; see `berth --help`");
    if (is_help(*arguments) || strcmp(*arguments, "help") == 0) {
        invocation->wants_help = true;
        if (!*++arguments)
            return true;
    }
    char **rest = command_take(invocation, arguments, error);
    if (!rest)
        return invocation->wants_help && invocation->group;
    if (!operands_and_flags_take(invocation, rest, error))
        return false;
    volumes_sort(invocation->settings);
    invocation->wants_json = json_object_del(invocation->options, "json") == 0;
    invocation->is_quiet = json_object_del(invocation->options, "quiet") == 0;
    return true;
}
