/* The pipe that gives out tokens. A client sends "1", the protocol's version, and reads to the end:
 * "URL TOKEN", or "!" and why it gets none. */
#include "host/local.h"

#include <lmcons.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/channel.h"
#include "host/state_folder.h"
#include "host/windows/installed.h"

#define NOT_A_MEMBER                                                                               \
    "only administrators and the group \"Berth Users\" may use the service; join that group and "  \
    "sign in again, or use an elevated prompt"

enum { REQUEST_TIMEOUT_MS = 2000, ANSWER_SIZE = 1200 };

struct token_pipe {
    struct host_local_calls calls;
    struct host_listener *listener;
    bool is_service;
    int port;
    struct sid_text group;
};

static bool is_member(HANDLE token, const char *group)
{
    PSID sid = sid_parse(group);
    BOOL is_in = FALSE;
    bool is_known = sid && CheckTokenMembership(token, sid, &is_in);
    LocalFree(sid);
    return is_known && is_in;
}

static void client_name(struct host_client *client, HANDLE token)
{
    struct sid_text account = token_user(token);
    PSID sid = sid_parse(account.text);
    WCHAR name[UNLEN + 1], domain[UNLEN + 1];
    /* The name picks the client's token, and an account's name can be reused, so it includes the
     * SID. */
    if (sid && LookupAccountSidW(NULL, sid, name, &(DWORD){UNLEN}, domain, &(DWORD){UNLEN},
                                 &(SID_NAME_USE){0}))
        snprintf(client->name, sizeof client->name, "%s (%.60s)", account.text,
                 path_of_wide(name).text);
    else
        snprintf(client->name, sizeof client->name, "%s", account.text);
    LocalFree(sid);
}

bool local_client_authorize(HANDLE token, const char *group, struct host_client *client,
                            struct error *error)
{
    SECURITY_IMPERSONATION_LEVEL level;
    *client = (struct host_client){.is_admin = is_member(token, "BA")};
    if (IsTokenRestricted(token) || !(client->is_admin || is_member(token, group)))
        return error_set(error, ERR_FORBIDDEN, NOT_A_MEMBER);
    if (!GetTokenInformation(token, TokenImpersonationLevel, &level, sizeof level, &(DWORD){0}) ||
        level < SecurityImpersonation)
        return error_set(error, ERR_FORBIDDEN,
                         "the service has to open files in the caller's name");
    client_name(client, token);
    return true;
}

static bool client_identify(const struct token_pipe *token_pipe, uv_file pipe,
                            struct host_client *client, struct error *error)
{
    if (!token_pipe->is_service) { /* then the pipe lets in nobody but the daemon's own user */
        *client = (struct host_client){"(local)", .is_admin = true};
        return true;
    }
    HANDLE token = NULL;
    bool ok = ImpersonateNamedPipeClient(uv_get_osfhandle(pipe)) &&
              OpenThreadToken(GetCurrentThread(), TOKEN_QUERY | TOKEN_IMPERSONATE | TOKEN_DUPLICATE,
                              TRUE, &token);
    if (!ok)
        system_failed(error, ERR_FORBIDDEN, "tell who is calling");
    if (!RevertToSelf())
        abort();
    if (!ok)
        return false;
    if (!local_client_authorize(token, token_pipe->group.text, client, error)) {
        CloseHandle(token);
        return false;
    }
    client->identity = token;
    return true;
}

static void client_serve(const struct token_pipe *token_pipe, uv_file pipe)
{
    struct host_client client = {0};
    struct error error;
    char version, token[HOST_TOKEN_SIZE], answer[ANSWER_SIZE];
    if (!host_channel_receive(pipe, &version, 1, NULL, REQUEST_TIMEOUT_MS, &error))
        return;
    bool ok =
        version == '1' || error_set(&error, ERR_USAGE, "the service is older than its client");
    ok = ok && client_identify(token_pipe, pipe, &client, &error);
    ok = ok && token_pipe->calls.issue_token(token_pipe->calls.context, &client, token, &error);
    if (ok)
        snprintf(answer, sizeof answer, "http://127.0.0.1:%d %s", token_pipe->port, token);
    else
        snprintf(answer, sizeof answer, "!%s", error.message);
    host_channel_send(pipe, answer, strlen(answer), NULL, &error);
    if (client.identity)
        CloseHandle(client.identity);
}

static void token_pipe_run(void *argument)
{
    const struct token_pipe *token_pipe = argument;
    for (uv_file pipe; (pipe = host_channel_accept(token_pipe->listener)) >= 0; file_close(pipe))
        client_serve(token_pipe, pipe);
}

/* Clients may read and write, but not serve the pipe too. */
PSECURITY_DESCRIPTOR service_pipe_security(const char *owner, const char *group)
{
    return security_parse("O:%sD:(D;;GA;;;RC)(A;;GA;;;%s)(A;;0x12019b;;;BA)(A;;0x12019b;;;%s)"
                          "(A;;RC;;;OW)",
                          owner, owner, *group ? group : "BA");
}

static bool is_service_folder(const char *folder)
{
    return service_is_installed() && strcmp(folder, service_state_folder().text) == 0;
}

static bool token_pipe_start(struct token_pipe *token_pipe, const char *state_folder,
                             struct error *error)
{
    if (!token_pipe->calls.listen(token_pipe->calls.context, &token_pipe->port, error))
        return false;
    if (token_pipe->is_service) {
        PSECURITY_DESCRIPTOR security =
            service_pipe_security(token_user(NULL).text, token_pipe->group.text);
        token_pipe->listener = pipe_listen(SERVICE_PIPE, security, error);
    } else {
        struct path socket = path_join(state_folder, BERTH_SOCKET_NAME);
        token_pipe->listener = host_channel_listen(socket.text, error);
    }
    if (!token_pipe->listener)
        return false;
    uv_thread_t thread;
    int result = uv_thread_create(&thread, token_pipe_run, token_pipe);
    return file_check(result, "serve", "a named pipe", error);
}

bool host_local_serve(const char *state_folder, const struct host_local_calls *calls,
                      struct error *error)
{
    struct token_pipe *token_pipe = malloc(sizeof *token_pipe);
    if (!token_pipe)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    *token_pipe =
        (struct token_pipe){*calls, .is_service = manager_is_in_charge(), .group = users_group()};
    if (token_pipe_start(token_pipe, state_folder, error))
        return true;
    free(token_pipe);
    return false;
}

static uv_file service_connect(struct error *error)
{
    uv_file pipe = pipe_connect(SERVICE_PIPE, SECURITY_IMPERSONATION, error);
    if (pipe < 0 && error->code == ERR_FORBIDDEN)
        error_set(error, ERR_FORBIDDEN, NOT_A_MEMBER);
    else if (pipe < 0 && error->code == ERR_NO_LISTENER)
        error_set(error, ERR_NO_SERVICE,
                  "the service is not running; start it with `sc start Berth` in an elevated "
                  "prompt, and see the event log if it fails");
    return pipe;
}

bool host_local_find(const char *state_folder, struct host_local_address *address,
                     struct error *error)
{
    uv_file pipe =
        is_service_folder(state_folder)
            ? service_connect(error)
            : host_channel_connect(path_join(state_folder, BERTH_SOCKET_NAME).text, error);
    if (pipe < 0)
        return false;
    char answer[ANSWER_SIZE] = "";
    int64_t count = host_channel_send(pipe, "1", 1, NULL, error);
    for (size_t size = 0; count > 0 && size < sizeof answer - 1; size += count)
        count = host_channel_read(pipe, answer + size, sizeof answer - 1 - size);
    file_close(pipe);
    if (*answer == '!')
        return error_set(error, ERR_FORBIDDEN, "%s", answer + 1);
    return sscanf(answer, "%31s %127s", address->url, address->token) == 2 ||
           error_set(error, ERR_CHANNEL_FAILED, "the service hung up without giving a token");
}
