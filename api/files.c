/* The routes that move files to and from a guest. */
#include <stdlib.h>

#include "api/exec_filter.h"
#include "api/handlers.h"
#include "common/members.h"
#include "common/streams/copy_client.h"
#include "common/text.h"
#include "daemon/vm/copy.h"

const struct field files_query[] = {
    {"path", FIELD_TEXT, .min = 1, .max = PATH_LIMIT, .required = true},
    {AGENT_WAIT_FIELD},
    {0},
};

static bool copy_start(struct request *request, struct agent_session *session, struct error *error)
{
    return vm_start_copy(request->vm, member_number(request->query, "wait"), &request->caller,
                         session, error);
}

bool handle_vm_copy_stream(struct request *request, struct error *error)
{
    struct agent_session session = {0};
    if (!request_check_upgrade(request, EXEC_PROTOCOL, error))
        return false;
    if (!copy_start(request, &session, error))
        return false;
    return exec_filter_tunnel(request, session.client.stream, true, error);
}

static bool hole_reply(struct request *request, const struct copy_reader *reader,
                       struct error *error)
{
    static char zeros[65536];
    uint64_t size;
    if (!copy_parse_hole(reader, &size, error))
        return false;
    for (size_t piece; size; size -= piece) {
        piece = size < sizeof zeros ? size : sizeof zeros;
        if (!reply_write(request, zeros, piece))
            return error_caller_gone(error);
    }
    return true;
}

static bool file_download(struct request *request, struct copy_client *client, struct error *error)
{
    struct copy_reader *reader = &client->reader;
    bool ok = true;
    while (ok && (ok = copy_read(reader, error)) && reader->type != COPY_END) {
        if (reader->type == COPY_HOLE)
            ok = hole_reply(request, reader, error);
        else if (reader->type == COPY_DATA)
            ok = reply_write(request, reader->payload, reader->size) || error_caller_gone(error);
        else
            ok = copy_malformed("a file has no end", error);
    }
    return ok;
}

/* The guest replaces the file only on COPY_END, which a body that is cut off never gets. */
static bool file_upload(struct request *request, struct copy_client *client, struct error *error)
{
    struct copy_writer *writer = &client->writer;
    for (;;) {
        uint8_t *place = copy_write_begin(writer, error);
        if (!place)
            return false;
        int64_t size = request_read(request, place, COPY_PAYLOAD_MAX);
        if (size < 0)
            return error_caller_gone(error);
        copy_write_end(writer, size ? COPY_DATA : COPY_END, (size_t)size);
        if (!copy_flush(writer, error))
            return false;
        if (!size)
            return true;
    }
}

static bool file_transfer(struct request *request, enum copy_record_type type, struct error *error)
{
    struct agent_session session = {0};
    if (!copy_start(request, &session, error))
        return false;
    struct copy_client *client = copy_client_create(&session.client, error);
    const char *path = text_member(request->query, "path", "");
    bool ok = client && copy_client_request(client, type, path, error);
    ok = ok && (type == COPY_READ ? file_download : file_upload)(request, client, error);
    ok = ok && copy_client_finish(client, error);
    file_close(session.client.stream);
    free(client);
    if (ok)
        return true;
    if (error->code == ERR_FILE_NOT_FOUND && type == COPY_READ) {
        request->failure_status = 404;
        return error_set(error, ERR_FILE_NOT_FOUND, "there is no file %.800s in VM %s", path,
                         request->vm->name);
    }
    if (error->code == ERR_COPY_FAILED || error->code == ERR_FILE_NOT_FOUND)
        error->code = ERR_GUEST_FILE_UNAVAILABLE;
    return agent_session_explain(&session, error);
}

bool handle_vm_file_get(struct request *request, struct error *error)
{
    reply_begin(request, TYPE_BYTES);
    return file_transfer(request, COPY_READ, error) && reply_write(request, "", 0);
}

bool handle_vm_file_put(struct request *request, struct error *error)
{
    return file_transfer(request, COPY_WRITE, error) && reply_empty(request);
}
