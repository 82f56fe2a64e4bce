/* `berth --complete WORD...`: what the last word could become, for a shell's completion. */
#include <string.h>

#include "cli/command.h"
#include "common/text.h"

static void offer(const char *typed, const char *prefix, const char *word, size_t length)
{
    char whole[256];
    snprintf(whole, sizeof whole, "%s%.*s", prefix, (int)length, word);
    if (strncmp(whole, typed, strlen(typed)) == 0)
        puts(whole);
}

static bool is_first_word(const struct command *command, const char *word)
{
    size_t length = strcspn(command->name, " ");
    return strlen(word) == length && strncmp(command->name, word, length) == 0;
}

/* `group` is the first word, if there is one already. */
static void commands_offer(const char *group, const char *typed)
{
    for (const struct command *command = commands; command->name; command++) {
        size_t length = strcspn(command->name, " ");
        const char *rest = command->name + length;
        if (group && *rest && is_first_word(command, group))
            offer(typed, "", rest + 1, strlen(rest + 1));
        else if (!group &&
                 (command == commands || strncmp(command[-1].name, command->name, length + 1) != 0))
            offer(typed, "", command->name, length);
    }
}

static void names_offer(const char *collection, const char *typed)
{
    struct client client;
    struct error error;
    if (!client_open(&client, &error))
        return;
    struct call call = {"GET", .path = path_join("/v1", collection)};
    json_t *reply = client_call(&client, &call, &error), *rows = json_object_get(reply, collection);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = text_member(json_array_get(rows, i), "name", "");
        offer(typed, "", name, strlen(name));
    }
    json_decref(reply);
    client_close(&client);
}

static void values_offer(const struct flag *flag, const char *typed)
{
    if (strcmp(flag->name, "image") == 0)
        names_offer("images", typed);
    if (flag->value[strspn(flag->value, "abcdefghijklmnopqrstuvwxyz|")])
        return;
    for (const char *at = flag->value; *at; at += *at == '|') {
        offer(typed, "", at, strcspn(at, "|"));
        at += strcspn(at, "|");
    }
}

/* Returns true if the word is a flag's value. */
static bool flags_offer(const struct command *command, const char *before, const char *typed)
{
    const struct flag *tables[] = {command_flags, machine_flags};
    for (unsigned i = 0; i < 2; i++) {
        for (const struct flag *flag = tables[i]; flag->name; flag++) {
            if (i == 0 ? !command_has_flag(command, flag)
                       : !command_lists_machine_flag(command, flag))
                continue;
            if (flag->value && !flag->implied && !strncmp(before, "--", 2) &&
                !strcmp(before + 2, flag->name)) {
                values_offer(flag, typed);
                return true;
            }
            if (*typed == '-')
                offer(typed, "--", flag->name, strlen(flag->name));
        }
    }
    return false;
}

static const char *collection_of(const struct command *command)
{
    if (strncmp(command->operands, "IMAGE", 5) == 0 || strcmp(command->name, "image rm") == 0)
        return "images";
    if (strcmp(command->name, "token rm") == 0)
        return "tokens";
    bool names_a_vm =
        !strncmp(command->operands, "NAME", 4) || !strncmp(command->operands, "VM", 2);
    return names_a_vm && !strstr(command->name, "create") ? "vms" : NULL;
}

static const struct command *command_of(char **words)
{
    for (const struct command *command = commands; command->name; command++) {
        const char *second = strchr(command->name, ' ');
        if (is_first_word(command, words[0]) &&
            (!second || (words[2] && !strcmp(second + 1, words[1]))))
            return command;
    }
    return NULL;
}

void completions_print(char **words, int count)
{
    const char *typed = count ? words[count - 1] : "";
    const struct command *command = count > 1 ? command_of(words) : NULL;
    if (!command && count <= 2)
        commands_offer(count == 2 ? words[0] : NULL, typed);
    for (int i = 0; command && i < count - 1; i++) {
        if (strcmp(words[i], "--") == 0)
            return;
    }
    if (command && !flags_offer(command, words[count - 2], typed) && *typed != '-' &&
        collection_of(command))
        names_offer(collection_of(command), typed);
}
