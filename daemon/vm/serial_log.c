#include "daemon/vm/serial_log.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/vm/poll.h"
#include "host/descriptor.h"

enum { CHUNK_SIZE = 65536, TAIL_BYTES = 4096, TAIL_LINES = 10, TAIL_IN_ERROR = 600 };

/* Returns -1 if there is no log, as for a VM that has never run. */
static uv_file log_open(struct vm *vm, const char *name)
{
    struct error error;
    uv_file file = file_open(vm_path(vm, name).text, UV_FS_O_RDONLY, &error);
    if (file < 0 && error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "VM %s", vm->name);
    return file;
}

/* Drops control characters and terminal sequences, in place. Returns the new length. */
static size_t line_clean(char *line, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        if (line[at] == '\033' && at + 1 < length && line[at + 1] == '[') {
            for (at += 2; at < length && line[at] < '@';)
                at++;
        } else if ((unsigned char)line[at] >= ' ' && line[at] != 0x7f) {
            line[kept++] = line[at];
        }
    }
    return kept;
}

json_t *vm_log_tail(const struct vm *vm)
{
    json_t *lines = json_array();
    struct error error;
    struct path path = vm_path(vm, VM_LOG);
    uv_stat_t status;
    if (!file_stat(path.text, &status, &error))
        return lines;
    uv_file file = file_open(path.text, UV_FS_O_RDONLY, &error);
    char bytes[TAIL_BYTES];
    int64_t offset = status.st_size > TAIL_BYTES ? (int64_t)status.st_size - TAIL_BYTES : 0;
    int64_t size = file_read(file, bytes, sizeof bytes, offset);
    file_close(file);
    for (int64_t start = 0, end = 0; start < size; start = ++end) {
        while (end < size && bytes[end] != '\n')
            end++;
        size_t length = line_clean(bytes + start, (size_t)(end - start));
        if (length)
            json_array_append_new(lines, text_from_bytes(bytes + start, length));
        if (json_array_size(lines) > TAIL_LINES)
            json_array_remove(lines, 0);
    }
    return lines;
}

static int64_t tail_find(uv_file file, int64_t lines)
{
    char chunk[CHUNK_SIZE];
    uint64_t size;
    struct error unreadable; /* reading it then says why */
    if (!descriptor_size(file, &size, "the log", &unreadable))
        return 0;
    /* A newline at the very end starts no line. */
    for (int64_t end = (int64_t)size - 1; lines && end > 0; end -= CHUNK_SIZE) {
        int64_t start = end > CHUNK_SIZE ? end - CHUNK_SIZE : 0;
        for (int64_t at = file_read(file, chunk, (size_t)(end - start), start); at > 0; at--)
            if (chunk[at - 1] == '\n' && --lines == 0)
                return start + at;
    }
    return lines ? 0 : (int64_t)size;
}

bool vm_send_log(struct vm *vm, bool previous, bool follow, int64_t tail, struct caller *caller,
                 struct error *error)
{
    /* A start begins a new log, so it has to finish first. */
    while (vm_is_starting(vm) && !caller->is_gone(caller))
        vm_poll_delay(vm);
    uv_file file = log_open(vm, previous ? VM_PREVIOUS_LOG : VM_LOG);
    char chunk[CHUNK_SIZE];
    int64_t count = 0, offset = file >= 0 && tail >= 0 ? tail_find(file, tail) : 0;
    for (bool goes_on = caller->write(caller, "", 0) && file >= 0; goes_on;) {
        /* Check the state before reading, so that the last output of a guest that stops is not
         * missed. */
        goes_on = follow && !previous && (vm_current_state(vm) & VM_LIVE);
        while ((count = file_read(file, chunk, sizeof chunk, offset)) > 0 &&
               caller->write(caller, chunk, (size_t)count))
            offset += count;
        goes_on = goes_on && count == 0 && !caller->is_gone(caller);
        if (goes_on)
            vm_poll_delay(vm);
    }
    file_close(file);
    return file_check(count, "read the serial log of", vm->name, error);
}

bool vm_log_contains(struct vm *vm, struct log_search *search, const char *text)
{
    if (search->file < 0)
        search->file = log_open(vm, VM_LOG);
    size_t length = strlen(text);
    char chunk[CHUNK_SIZE];
    for (;;) {
        int64_t count = file_read(search->file, chunk, sizeof chunk, search->offset);
        if (count < (int64_t)length)
            return false;
        size_t starts = (size_t)count - length + 1;
        for (size_t at = 0; at < starts; at++) {
            if (chunk[at] == *text && memcmp(chunk + at, text, length) == 0)
                return true;
        }
        search->offset += (int64_t)starts;
    }
}

bool vm_append_console(struct vm *vm, struct error *error)
{
    json_t *lines = vm_log_tail(vm);
    size_t first = json_array_size(lines);
    for (size_t total = 0; first > 0; first--) {
        total += json_string_length(json_array_get(lines, first - 1)) + 3;
        if (total > TAIL_IN_ERROR)
            break;
    }
    for (size_t i = first; i < json_array_size(lines); i++)
        error_append(error, "%s%s", i == first ? "; the console's last lines: " : " | ",
                     item_text(lines, i));
    json_decref(lines);
    return false;
}
