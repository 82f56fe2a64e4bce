#include "daemon/vm/identity_script.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/members.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/host_keys.h"
#include "daemon/vm/internal.h"

enum { SCRIPT_LIMIT = 64 << 10, CONNECT_TIMEOUT_S = 60 };

/* With the first two, the script has changed nothing and asks to be run again with keys. */
enum { EXIT_WANTS_KEYS = 100, EXIT_WANTS_KEYS_WITH_RSA = 101, EXIT_NOT_FOUND = 127 };

/* The keys travel as variables, which the guest's other users cannot read. */
static int script_run_with_keys(struct vm *vm, struct agent_request request, bool wants_rsa,
                                struct error *error)
{
    static const char *const names[] = {
        [HOST_KEY_ED25519] = "ed25519", [HOST_KEY_ECDSA] = "ecdsa", [HOST_KEY_RSA] = "rsa"};
    const char *variables[2 * HOST_KEY_TYPE_COUNT + 1] = {0};
    json_t *texts = json_array();
    bool ok = true;
    for (unsigned type = 0; ok && type < HOST_KEY_TYPE_COUNT; type++) {
        struct host_key key;
        if (type == HOST_KEY_RSA && !wants_rsa)
            continue;
        ok = host_key_generate(type, &key, error);
        json_array_append_new(texts, json_sprintf("private_%s=%s", names[type], key.private_text));
        json_array_append_new(texts, json_sprintf("public_%s=%s", names[type], key.public_text));
    }
    for (size_t i = 0; i < json_array_size(texts); i++)
        variables[i] = item_text(texts, i);
    request.variables = variables;

    int status = ok ? -1 : AGENT_EXIT_FAILED;
    uv_file stream = ok ? vm_connect_agent(vm, CONNECT_TIMEOUT_S, error) : -1;
    if (stream >= 0)
        status = vm_run_command(vm, stream, &request, NULL, error);
    json_decref(texts);
    return status;
}

int identity_script_run(struct vm *vm, uv_file stream, enum identity_occasion occasion,
                        struct error *error)
{
    static const char *const occasions[] = {
        [OCCASION_COPY] = "copy", [OCCASION_BOOT] = "boot", [OCCASION_ADOPTION] = "adoption"};
    size_t size;
    struct path path = service_data_path(vm->service, "seed/identity.sh");
    char *script = file_load(path.text, SCRIPT_LIMIT, &size, error);
    if (!script) {
        file_close(stream);
        return AGENT_EXIT_FAILED;
    }
    json_t *record = vm_record(vm);
    const char *arguments[] = {
        "/bin/sh",         "-c", script, "identity", occasions[occasion], vm->name,
        record_id(record), NULL};
    struct agent_request request = {arguments, .timeout_s = IDENTITY_SCRIPT_TIMEOUT_S};
    char identity[2 * NAME_LIMIT];
    snprintf(identity, sizeof identity, "%s %s", vm->name, record_id(record));
    request.identity = occasion == OCCASION_COPY ? identity : NULL;
    int status = vm_run_command(vm, stream, &request, NULL, error);
    if (status == EXIT_WANTS_KEYS || status == EXIT_WANTS_KEYS_WITH_RSA)
        status = script_run_with_keys(vm, request, status == EXIT_WANTS_KEYS_WITH_RSA, error);
    else if (status == EXIT_NOT_FOUND)
        error->code = ERR_NO_AGENT;
    json_decref(record);
    free(script);
    return status;
}
