#include "api/command.h"

#include "common/members.h"
#include "common/text.h"

static void texts_take(const char **texts, json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        texts[i] = item_text(list, i);
}

bool command_parse(struct command *command, json_t *body, struct error *error)
{
    json_t *words = json_object_get(body, "command"), *env = json_object_get(body, "env");
    *command = (struct command){.pairs = json_array()};
    for (void *at = json_object_iter(env); at; at = json_object_iter_next(env, at))
        json_array_append_new(command->pairs,
                              json_sprintf("%s=%s", json_object_iter_key(at),
                                           json_string_value(json_object_iter_value(at))));
    texts_take(command->arguments, words);
    texts_take(command->variables, command->pairs);
    texts_take(command->paths, json_object_get(body, "hand_over"));
    command->request = (struct agent_request){
        command->arguments,
        command->variables,
        text_member(body, "user", NULL),
        text_member(body, "directory", NULL),
        .timeout_s = (uint32_t)member_number(body, "timeout"),
        .handed_over = command->paths,
    };
    if (member_is_on(body, "entrypoint"))
        agent_request_use_entrypoint(&command->request);
    if (*command->request.arguments)
        return true;
    return error_set(error, words ? ERR_INVALID_FIELD : ERR_MISSING_FIELD,
                     "command needs at least a program's name");
}

void command_free(struct command *command)
{
    json_decref(command->pairs);
}
