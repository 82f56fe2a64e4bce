#include <string.h>

#include "api/handlers.h"
#include "api/http/server.h"
#include "common/members.h"
#include "common/text.h"

const struct field token_body[] = {
    {"name", FIELD_NAME, .required = true},
    {"role", FIELD_CHOICE, .choices = ROLE_CHOICES, .fallback = "\"operator\""},
    {"ttl", FIELD_DURATION, .min = 1, .max = TEN_YEARS},
    {"folders", FIELD_PATH, .list = GRANTED_FOLDERS_MAX},
    {"ports", FIELD_TEXT, .min = 1, .max = 11},
    {0},
};

bool handle_token_list(struct request *request, struct error *error)
{
    (void)error;
    return reply_json(request, 200,
                      json_pack("{so}", "tokens", tokens_describe(&request->server->tokens)));
}

bool handle_token_create(struct request *request, struct error *error)
{
    json_t *body = request->body;
    struct principal principal = {.role = role_named(text_member(body, "role", ""))};
    snprintf(principal.name, sizeof principal.name, "%s", text_member(body, "name", ""));
    if (!grants_parse(&principal.grants, body, request->service->folder.text, error))
        return false;
    if ((*principal.grants.folders || principal.grants.first_port) &&
        principal.role != ROLE_OPERATOR)
        return error_set(error, ERR_INVALID_FIELD,
                         "folders and ports are granted to an operator only");
    return reply_json(
        request, 201,
        token_create(&request->server->tokens, &principal, member_number(body, "ttl"), error));
}

bool handle_token_remove(struct request *request, struct error *error)
{
    const char *name = request->names[0];
    if (!token_revoke(&request->server->tokens, name, error))
        return false;
    /* A token that revokes itself would lose this reply by waiting. */
    if (strcmp(name, request->principal.name) != 0)
        connections_await_closed(&request->server->connections, name);
    return reply_empty(request);
}
