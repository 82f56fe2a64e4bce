/* Parses a command line by the tables. Flags may stand before or after operands. */
#include <string.h>

#include "cli/command.h"
#include "common/text.h"

#define USAGE(error, ...) error_set(error, ERR_USAGE, __VA_ARGS__)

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
    return command->machine_flags && (flag->time ?: WHILE_STOPPED) >= command->machine_flags;
}

static bool flag_is_spelled(const struct flag *flag, const char *argument)
{
    if (argument[1] != '-')
        return flag->letter && argument[1] == flag->letter && !argument[2];
    size_t length = strcspn(argument + 2, "=");
    return strlen(flag->name) == length && strncmp(argument + 2, flag->name, length) == 0;
}

static const struct flag *flag_find(struct invocation *invocation, const char *argument,
                                    json_t **target)
{
    const struct command *command = invocation->command;
    *target = invocation->options;
    for (const struct flag *flag = command_flags; flag->name; flag++) {
        if (flag_is_spelled(flag, argument) && command_has_flag(command, flag))
            return flag;
    }
    *target = invocation->settings;
    for (const struct flag *flag = machine_flags; flag->name; flag++) {
        if (flag_is_spelled(flag, argument) && command->machine_flags)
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
    if (flag->shape == FLAG_LIST && json_is_array(earlier))
        json_array_append_new(earlier, value);
    else if (flag->shape == FLAG_MAP && json_is_object(earlier))
        json_object_update_new(earlier, value);
    else
        json_object_set_new(target, flag->field,
                            flag->shape == FLAG_LIST ? json_pack("[o]", value) : value);
    return true;
}

/* Takes the flag at `*at`, and moves on if its value is the next argument. */
static bool flag_take(struct invocation *invocation, char ***at, struct error *error)
{
    const char *argument = **at, *name = invocation->command->name;
    json_t *target;
    const struct flag *flag = flag_find(invocation, argument, &target);
    if (!flag)
        return USAGE(error, "`berth %s` has no flag %.*s; see `berth %s --help`", name,
                     (int)strcspn(argument, "="), argument, name);
    const char *text = strchr(argument, '=') ? strchr(argument, '=') + 1 : flag->implied;
    if (!flag->value && text)
        return USAGE(error, "--%s takes no value", flag->name);
    if (flag->value && !text && !(text = *++*at))
        return USAGE(error, "--%s needs a value: %s", flag->name, flag->value);
    if (text && !*text && target == invocation->settings)
        return json_object_set_new(target, flag->field, json_null()) == 0;
    return flag_store(flag, text, target, error);
}

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

/* Returns what follows the command's words, or NULL. */
static char **command_find(struct invocation *invocation, char **arguments, struct error *error)
{
    bool is_group = false;
    for (const struct command *command = commands; command->name; command++) {
        size_t length = strcspn(command->name, " ");
        if (strlen(arguments[0]) != length || strncmp(command->name, arguments[0], length) != 0)
            continue;
        is_group = command->name[length];
        if (!is_group || (arguments[1] && strcmp(command->name + length + 1, arguments[1]) == 0)) {
            invocation->command = command;
            return arguments + 1 + is_group;
        }
    }
    if (is_group && arguments[1] && is_help(arguments[1]))
        invocation->wants_help = true;
    else if (is_group && !arguments[1] && !invocation->wants_help)
        USAGE(error, "`berth %s` needs a second word; see `berth --help`", arguments[0]);
    else
        USAGE(error, "there is no command \"%s%s%s\"; see `berth --help`", arguments[0],
              is_group && arguments[1] ? " " : "", is_group && arguments[1] ? arguments[1] : "");
    return NULL;
}

struct operand_rule {
    unsigned least, most;
    bool takes_rest, repeats;
};

static struct operand_rule operand_rule_read(const char *synopsis)
{
    struct operand_rule rule = {.repeats = strcmp(synopsis, "NAME...") == 0};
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
            if (!flag_take(invocation, &at, error))
                return false;
        } else if (rule.repeats && **at) {
            json_array_append_new(invocation->names, text_from(*at));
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
    bool lacks_rest = rule.takes_rest && !(invocation->rest && *invocation->rest);
    return invocation->wants_help || (count >= rule.least && !lacks_rest) ||
           USAGE(error, "an argument is missing; usage: berth %s %s", command->name,
                 command->operands);
}

bool invocation_parse(struct invocation *invocation, char **arguments, struct error *error)
{
    *invocation = (struct invocation){
        .names = json_array(), .settings = json_object(), .options = json_object()};
    if (!*arguments)
        return USAGE(error, "a command is missing; see `berth --help`");
    if (is_help(*arguments) || strcmp(*arguments, "help") == 0) {
        invocation->wants_help = true;
        if (!*++arguments)
            return true;
    }
    char **rest = command_find(invocation, arguments, error);
    if (!rest)
        return invocation->wants_help;
    if (!operands_and_flags_take(invocation, rest, error))
        return false;
    invocation->wants_json = json_object_del(invocation->options, "json") == 0;
    invocation->is_quiet = json_object_del(invocation->options, "quiet") == 0;
    return true;
}
