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

/* `group` is the first word, if there is one already. */
static void commands_offer(const char *group, const char *typed)
{
    for (const struct command *command = commands; command->name; command++) {
        size_t length = strcspn(command->name, " ");
        const char *rest = command->name + length;
        if (group && *rest && command_starts_with(command, group))
            offer(typed, "", rest + 1, strlen(rest + 1));
        else if (!group &&
                 (command == commands || strncmp(command[-1].name, command->name, length + 1) != 0))
            offer(typed, "", command->name, length);
    }
}

/* The reply's list is named after the end of its path. */
static void names_offer(struct path collection, const char *ending, const char *typed)
{
    struct client client;
    struct error error;
    if (!client_open(&client, &error))
        return;
    json_t *reply = client_call(&client, &(struct call){"GET", .path = collection}, &error);
    json_t *rows = json_object_get(reply, path_leaf(collection.text));
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name = text_member(json_array_get(rows, i), "name", "");
        offer(typed, name, ending, strlen(ending));
    }
    json_decref(reply);
    client_close(&client);
}

static bool recipe_offer(void *typed, const char *folder, const char *name, struct error *error)
{
    (void)folder, (void)error;
    offer(typed, "", name, strlen(name));
    return true;
}

/* What the words before the one being typed have given so far. */
struct operands {
    const char *first;
    unsigned count;
};

static void snapshots_offer(struct operands operands, const char *typed)
{
    if (operands.first)
        names_offer(client_path("vms", operands.first, "snapshots"), "", typed);
}

static void values_offer(const struct flag *flag, struct operands operands, const char *typed)
{
    if (strcmp(flag->name, "image") == 0)
        names_offer(path_of("/v1/images"), "", typed);
    if (strcmp(flag->name, "snapshot") == 0)
        snapshots_offer(operands, typed);
    if (flag->value[strspn(flag->value, "abcdefghijklmnopqrstuvwxyz|")])
        return;
    for (const char *at = flag->value; *at; at += *at == '|') {
        offer(typed, "", at, strcspn(at, "|"));
        at += strcspn(at, "|");
    }
}

static void flags_offer(const struct command *command, const char *typed)
{
    for (const struct flag *flag = command_flags; flag->name; flag++)
        if (command_has_flag(command, flag))
            offer(typed, "--", flag->name, strlen(flag->name));
    for (const struct flag *flag = machine_flags; flag->name; flag++)
        if (command_lists_machine_flag(command, flag))
            offer(typed, "--", flag->name, strlen(flag->name));
}

static const char *collection_of(const struct command *command)
{
    const char *operands = command->operands + (*command->operands == '[');
    if (!strncmp(operands, "IMAGE", 5) || !strncmp(operands, "RECIPE", 6))
        return "images";
    if (!strncmp(operands, "VM", 2) || !strncmp(operands, "JOB", 3))
        return "vms";
    if (strncmp(operands, "NAME", 4) != 0 || strstr(command->name, "create"))
        return NULL;
    if (command_starts_with(command, "image"))
        return "images";
    if (command_starts_with(command, "network"))
        return "networks";
    if (command_starts_with(command, "volume"))
        return "volumes";
    return command_starts_with(command, "token") ? "tokens" : "vms";
}

static void operands_offer(const struct command *command, struct operands operands,
                           const char *typed)
{
    const char *collection = collection_of(command);
    bool repeats = strstr(command->operands, "NAME...");
    if (collection && (!operands.count || repeats))
        names_offer(path_join("/v1", collection), "", typed);
    if (!operands.count && (!strcmp(command->name, "image build") || !strcmp(command->name, "run")))
        folder_visit(data_path("recipes").text, recipe_offer, (void *)typed, &(struct error){0});
    if (operands.count == 1 && strstr(command->operands, "SNAP") && !strstr(command->name, "take"))
        snapshots_offer(operands, typed);
    /* With nothing typed, the shell's own list of files is the likelier help. */
    if (!strcmp(command->name, "cp") && *typed && !strchr(typed, ':'))
        names_offer(path_of("/v1/vms"), ":", typed);
}

/* The flag in `word` whose value is the next word, or NULL. */
static const struct flag *flag_awaiting_value(const struct command *command, const char *word)
{
    const struct flag *flag = NULL;
    if (word[1] == '-')
        flag = command_find_flag(command, word, &(bool){0});
    for (const char *letter = word + 1; word[1] != '-' && *letter; letter++) {
        if (flag && flag->value)
            return NULL;
        flag = command_find_flag(command, (char[]){'-', *letter, '\0'}, &(bool){0});
    }
    return flag && flag->value && !flag->implied ? flag : NULL;
}

/* `words` follow the command's name, and the last is being typed. */
static void arguments_offer(const struct command *command, char **words)
{
    struct operands operands = {0};
    const struct flag *awaiting = NULL;
    for (; words[1]; words++) {
        if (awaiting)
            awaiting = NULL;
        else if (!strcmp(*words, "--"))
            return;
        else if (**words == '-' && (*words)[1])
            awaiting = flag_awaiting_value(command, *words);
        else if (operands.count++ == 0)
            operands.first = *words;
        else if (strstr(command->operands, "CMD"))
            return; /* the rest is the guest's command */
    }
    if (awaiting)
        values_offer(awaiting, operands, *words);
    else if (**words == '-')
        flags_offer(command, *words);
    else
        operands_offer(command, operands, *words);
}

void completions_print(char **words, int count)
{
    unsigned length;
    const struct command *command = command_find(words, &length);
    if (command && (int)length < count)
        arguments_offer(command, words + length);
    else if (count <= 2)
        commands_offer(count == 2 ? words[0] : NULL, count ? words[count - 1] : "");
}
