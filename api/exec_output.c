#include "api/exec_output.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "host/pages.h"

/* A piece's size is a multiple of 3, so that base64 pads only the last. */
enum { OUTPUT_LIMIT = 16 << 20, PIECE_SIZE = 24 << 10, UTF8_MAX_CONTINUATIONS = 3 };

static const char *const stream_names[] = {"stdout", "stderr"};

void exec_output_append(struct exec_output *output, struct request *request, bool is_stderr,
                        const void *data, size_t size)
{
    struct exec_stream *stream = &output->streams[is_stderr];
    if (stream->is_truncated || !size)
        return;
    size_t kept = size < OUTPUT_LIMIT - stream->size ? size : OUTPUT_LIMIT - stream->size;
    char *bytes = NULL;
    struct error reported_as_truncated;
    if (request_reserve(request, kept, &reported_as_truncated))
        bytes = stream->bytes ? stream->bytes : host_pages_allocate(OUTPUT_LIMIT);
    stream->is_truncated = !bytes || kept < size;
    if (!bytes)
        return;
    memcpy(bytes + stream->size, data, kept);
    stream->bytes = bytes;
    stream->size += kept;
}

/* `size` is at most PIECE_SIZE. */
static json_t *piece_encode(const char *bytes, size_t size, bool is_base64)
{
    if (!is_base64 || !size)
        return text_from_bytes(size ? bytes : "", size);
    unsigned char text[PIECE_SIZE / 3 * 4 + 1];
    EVP_EncodeBlock(text, (const unsigned char *)bytes, (int)size);
    return json_string((const char *)text);
}

/* A piece of text does not end inside a character. */
static size_t piece_size(const char *bytes, size_t left, bool is_base64)
{
    if (left <= PIECE_SIZE)
        return left;
    for (size_t back = 0; !is_base64 && back <= UTF8_MAX_CONTINUATIONS; back++) {
        if ((bytes[PIECE_SIZE - back] & 0xc0) != 0x80)
            return PIECE_SIZE - back;
    }
    return PIECE_SIZE;
}

static bool text_write(struct request *request, const char *text)
{
    return reply_write(request, text, strlen(text));
}

/* Writes a string without its quotes, or an object without its braces. Consumes it. */
static bool inside_write(struct request *request, json_t *json)
{
    char *text = json_dumps(json, JSON_ENCODE_ANY);
    json_decref(json);
    bool ok = text && reply_write(request, text + 1, strlen(text) - 2);
    free(text);
    return ok;
}

static bool member_write(struct request *request, const char *name, const char *bytes, size_t size,
                         bool is_base64)
{
    char start[32];
    snprintf(start, sizeof start, ", \"%s\": \"", name);
    bool ok = text_write(request, start);
    for (size_t done = 0; ok && done < size;) {
        size_t count = piece_size(bytes + done, size - done, is_base64);
        ok = inside_write(request, piece_encode(bytes + done, count, is_base64));
        done += count;
    }
    return ok && text_write(request, "\"");
}

/* A byte of output can become six of JSON, so long outputs are encoded a piece at a time. */
static bool reply_in_pieces(const struct exec_output *output, struct request *request,
                            json_t *outcome, bool is_base64)
{
    reply_begin(request, TYPE_JSON);
    text_write(request, "{"); /* if it fails, so does the next write */
    bool ok = inside_write(request, outcome);
    for (size_t i = 0; ok && i < 2; i++)
        ok = member_write(request, stream_names[i], output->streams[i].bytes,
                          output->streams[i].size, is_base64);
    return ok && text_write(request, "}\n");
}

bool exec_output_reply(const struct exec_output *output, struct request *request, json_t *outcome,
                       bool is_base64, struct error *error)
{
    bool is_truncated = output->streams[0].is_truncated || output->streams[1].is_truncated;
    json_object_set_new(outcome, "truncated", json_boolean(is_truncated));
    if (output->streams[0].size > PIECE_SIZE || output->streams[1].size > PIECE_SIZE)
        return reply_in_pieces(output, request, outcome, is_base64) || error_caller_gone(error);
    for (size_t i = 0; i < 2; i++)
        json_object_set_new(
            outcome, stream_names[i],
            piece_encode(output->streams[i].bytes, output->streams[i].size, is_base64));
    return reply_json(request, 200, outcome);
}

void exec_output_free(struct exec_output *output)
{
    host_pages_free(output->streams[0].bytes, OUTPUT_LIMIT);
    host_pages_free(output->streams[1].bytes, OUTPUT_LIMIT);
}
