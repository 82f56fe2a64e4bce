#include "common/streams/copy_client.h"

#include <stdlib.h>
#include <string.h>

static bool command_check(const struct copy_client *client, struct error *error)
{
    uint32_t code = client->agent->exit_code;
    if (!code)
        return true;
    if (!*client->complaint.message)
        return error_set(error, ERR_COPY_FAILED, "the copy ended in the guest with exit code %u",
                         code);
    return error_set(error, code == COPY_EXIT_NOT_FOUND ? ERR_FILE_NOT_FOUND : ERR_COPY_FAILED,
                     "%s", client->complaint.message);
}

static bool guest_read(void *context, void *data, size_t room, size_t *count, struct error *error)
{
    struct copy_client *client = context;
    struct agent_client *agent = client->agent;
    while (!client->unread) {
        if (agent->has_ended)
            return command_check(client, error) && copy_malformed("it is cut short", error);
        if (!agent_step(agent, error))
            return false;
        client->unread = agent->type == AGENT_STDOUT ? agent->size : 0;
    }
    *count = client->unread < room ? client->unread : room;
    memcpy(data, agent->payload + agent->size - client->unread, *count);
    client->unread -= (uint32_t)*count;
    return true;
}

static bool guest_write(void *context, const void *data, size_t size, struct error *error)
{
    struct copy_client *client = context;
    return agent_write(client->agent, data, size, error) && command_check(client, error);
}

struct copy_client *copy_client_create(struct agent_client *agent, struct error *error)
{
    struct copy_client *client = calloc(1, sizeof *client);
    if (!client) {
        error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    client->agent = agent;
    client->reader.read = guest_read;
    client->writer.write = guest_write;
    client->reader.context = client->writer.context = client;
    agent->output = agent_keep_complaint;
    agent->context = &client->complaint;
    return client;
}

bool copy_client_request(struct copy_client *client, enum copy_record_type type, const char *path,
                         struct error *error)
{
    return copy_write(&client->writer, type, path, strlen(path), error) &&
           copy_flush(&client->writer, error);
}

bool copy_client_finish(struct copy_client *client, struct error *error)
{
    return agent_finish(client->agent, error) && command_check(client, error);
}
