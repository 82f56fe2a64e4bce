#include "daemon/vm/copy.h"

#include <stdlib.h>
#include <string.h>

#include "common/streams/copy_records.h"

enum { PROGRAM_LIMIT = 16 << 20 };

/* An agent from before AGENT_COPY runs the arguments instead. They start a copy of today's agent,
 * which is kept in the first of these folders that lets it run. Only root can write to them. */
#define EACH_PLACE "for p in /run /dev /var/lib; do p=$p/." COPY_GREETING "; "

static const char start_script[] = EACH_PLACE "[ -f $p ] && exec $p --copy; done";

/* A folder that is mounted noexec is passed over before the program is read. */
static const char install_script[] =
    EACH_PLACE "t=$p.$$; if echo >$t && chmod 700 $t && $t; then "
               "cat >$t && mv $t $p && exit; rm -f $t; exit 1; fi 2>/dev/null; rm -f $t; done; "
               "echo none of /run, /dev and /var/lib takes a program >&2; exit 1";

static bool command_start(struct vm *vm, int64_t wait_s, struct caller *caller,
                          struct agent_session *session, const struct agent_request *request,
                          struct error *error)
{
    session->client.has_ended = false;
    session->client.input_in_flight = 0;
    agent_session_init(session, vm, vm_open_agent(vm, wait_s, caller, error), caller);
    if (session->client.stream < 0)
        return false;
    return agent_session_start(session, request, error) || agent_session_explain(session, error);
}

static void command_close(struct agent_session *session)
{
    file_close(session->client.stream);
    session->client.stream = -1;
}

/* Fails with ERR_EXEC_FAILED if the guest has nothing that copies. */
static bool greeting_await(struct agent_session *session, struct error *error)
{
    struct agent_client *client = &session->client;
    do {
        if (!agent_step(client, error))
            return agent_session_explain(session, error);
    } while (client->type != AGENT_STDOUT && !client->has_ended);
    if (client->has_ended || strcmp((const char *)client->payload, COPY_GREETING) != 0)
        return error_set(error, ERR_EXEC_FAILED, "the copying command did not start");
    return true;
}

static bool copy_try(struct vm *vm, int64_t wait_s, struct caller *caller,
                     struct agent_session *session, struct error *error)
{
    struct agent_request request = {(const char *[]){"sh", "-c", start_script, NULL},
                                    .is_copy = true};
    bool ok = command_start(vm, wait_s, caller, session, &request, error);
    ok = ok && greeting_await(session, error);
    if (!ok)
        command_close(session);
    return ok;
}

static bool program_send(struct agent_session *session, const char *program, size_t size,
                         struct error *error)
{
    struct agent_client *client = &session->client;
    struct error complaint = {0};
    client->output = agent_keep_complaint;
    client->context = &complaint;
    bool ok = agent_write(client, program, size, error);
    ok = ok && agent_finish(client, error);
    client->output = NULL;
    client->context = NULL;
    if (!ok)
        return agent_session_explain(session, error);
    return !client->exit_code || error_set(error, ERR_EXEC_FAILED, "%s",
                                           *complaint.message ? complaint.message : "no room");
}

static bool program_install(struct vm *vm, int64_t wait_s, struct caller *caller,
                            struct agent_session *session, struct error *error)
{
    struct path path = service_data_path(vm->service, "debian/usr/local/sbin/berth-agent");
    size_t size;
    char *program = file_load(path.text, PROGRAM_LIMIT, &size, error);
    if (!program)
        return false;
    struct agent_request request = {.arguments =
                                        (const char *[]){"sh", "-c", install_script, NULL}};
    bool ok = command_start(vm, wait_s, caller, session, &request, error);
    ok = ok && program_send(session, program, size, error);
    command_close(session);
    free(program);
    return ok;
}

bool vm_start_copy(struct vm *vm, int64_t wait_s, struct caller *caller,
                   struct agent_session *session, struct error *error)
{
    session->client.output = NULL;
    if (copy_try(vm, wait_s, caller, session, error))
        return true;
    if (error->code != ERR_EXEC_FAILED)
        return false;
    bool ok = program_install(vm, wait_s, caller, session, error);
    ok = ok && copy_try(vm, wait_s, caller, session, error);
    if (!ok && error->code == ERR_EXEC_FAILED)
        error_prefix(error,
                     "the agent in VM %s is too old to copy, and cannot be given a newer one",
                     vm->name);
    return ok;
}
