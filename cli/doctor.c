#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
#include "common/text.h"

enum { LABEL_WIDTH = 14, LINE_WIDTH = 100 };

static void label_print(const char *label)
{
    printf("%-*s", LABEL_WIDTH, label);
}

static void words_print(const char *label, json_t *words)
{
    label_print(label);
    size_t column = LABEL_WIDTH;
    for (size_t i = 0; i < json_array_size(words); i++) {
        json_t *word = json_array_get(words, i);
        if (column + json_string_length(word) >= LINE_WIDTH) {
            printf("\n%*s", LABEL_WIDTH, "");
            column = LABEL_WIDTH;
        }
        column += (size_t)printf("%s%s", column > LABEL_WIDTH ? " " : "", json_string_value(word));
    }
    putchar('\n');
}

void engine_fallbacks_print(json_t *engine, int indent)
{
    json_t *fallbacks = json_object_get(engine, "fallbacks");
    for (size_t i = 0; i < json_array_size(fallbacks); i++) {
        json_t *fallback = json_array_get(fallbacks, i);
        printf("%*s%s is off, so %s: ", indent, "", text_member(fallback, "name", ""),
               text_member(fallback, "effect", ""));
        print_text(stdout, text_member(fallback, "reason", ""));
        putchar('\n');
    }
}

static void engines_print(json_t *host)
{
    json_t *engines = json_object_get(host, "engines");
    for (size_t i = 0; i < json_array_size(engines); i++) {
        json_t *engine = json_array_get(engines, i);
        const char *name = text_member(engine, "name", "");
        label_print(i ? "" : "Engines");
        if (member_is_on(engine, "usable")) {
            bool is_picked = strcmp(name, text_member(host, "auto_engine", "")) == 0;
            printf("%s: usable%s\n", name, is_picked ? ", and what auto picks" : "");
            engine_fallbacks_print(engine, LABEL_WIDTH + 2);
        } else {
            printf("%s: not usable: ", name);
            print_text(stdout, text_member(engine, "reason", ""));
            putchar('\n');
        }
        if (member_is_on(engine, "provisional"))
            printf("%*sA busy host may be the cause, so it will be tried again\n", LABEL_WIDTH + 2,
                   "");
    }
    const char *relaxed = text_member(host, "relax_confinement", "none");
    if (strcmp(relaxed, "none") != 0) {
        label_print("Confinement");
        printf("weakened by relax_confinement = %s\n", relaxed);
    }
}

static void gpu_print(json_t *gpu)
{
    printf("%d: ", (int)member_number(gpu, "index"));
    print_text(stdout, text_member(gpu, "name", ""));
    printf(", %s, %s, ", text_member(gpu, "kind", ""),
           size_text(member_number(gpu, "memory")).text);
    print_text(stdout, text_member(gpu, "driver", ""));
    if (!member_is_on(gpu, "usable"))
        printf(": not usable: %s", text_member(gpu, "reason", ""));
    puts(member_is_on(gpu, "default") ? ": what --gpu picks" : "");
    if (json_object_get(gpu, "engine_problem")) {
        label_print("");
        print_text(stdout, text_member(gpu, "engine_problem", ""));
        putchar('\n');
    }
}

static void gpus_print(json_t *host)
{
    json_t *gpus = json_object_get(host, "gpus");
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        label_print(i ? "" : "GPUs");
        gpu_print(json_array_get(gpus, i));
    }
    if (json_object_get(host, "gpu_problem")) {
        label_print(json_array_size(gpus) ? "" : "GPUs");
        printf("none usable: %s\n", text_member(host, "gpu_problem", ""));
    }
    if (json_object_get(host, "gpu_access_problem")) {
        label_print("");
        printf("a card may be missing: %s\n", text_member(host, "gpu_access_problem", ""));
    }
}

static void host_print(json_t *host)
{
    json_t *cpu = json_object_get(host, "cpu");
    label_print("Service");
    printf("berthd %s, process %d, on %s\n", text_member(host, "version", ""),
           (int)member_number(host, "pid"), text_member(host, "system", ""));
    json_t *listen = json_object_get(host, "listen");
    if (listen) {
        label_print("Listens on");
        printf("%s\n", text_member(listen, "url", ""));
        label_print("Pin");
        printf("%s\n", text_member(listen, "pin", ""));
    }
    label_print("State folder");
    print_text(stdout, text_member(host, "state_folder", ""));
    printf(", %s free\n", size_text(member_number(host, "free_space")).text);
    label_print("Memory");
    printf("%s; running VMs may have %s together\n", size_text(member_number(host, "memory")).text,
           size_text(member_number(host, "memory_limit")).text);
    label_print("CPU");
    printf("%s (%s), %d threads\n", text_member(cpu, "brand", "unknown"),
           text_member(cpu, "design", "unknown design"), (int)member_number(cpu, "threads"));
    words_print("Levels", json_object_get(cpu, "levels"));
    words_print("Guests get", json_object_get(cpu, "features"));
    engines_print(host);
    gpus_print(host);
}

static bool bundle_write(struct invocation *invocation, const char *path, struct error *error)
{
    struct call call = {"POST", .path = path_of("/v1/host/bundle")};
    json_t *bundle = client_call(invocation->client, &call, error);
    if (!bundle)
        return false;
    char *text = json_dumps(bundle, JSON_INDENT(1));
    json_decref(bundle);
    if (!text)
        return file_check(UV_ENOMEM, "write to", path, error);
    size_t size = strlen(text);
    text[size++] = '\n';
    bool to_output = strcmp(path, "-") == 0;
    uv_file file =
        to_output ? 1 : file_open(path, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, error);
    bool ok = file >= 0 && file_check(file_write(file, text, size), "write to", path, error);
    if (!to_output)
        file_close(file);
    free(text);
    return ok;
}

bool run_doctor(struct invocation *invocation, struct error *error)
{
    const char *bundle = text_member(invocation->options, "bundle", NULL);
    if (bundle)
        return bundle_write(invocation, bundle, error);
    if (json_object_get(invocation->options, "selftest"))
        return run_selftest(invocation, error);
    struct call call = {"GET", .path = path_of("/v1/host")};
    json_t *host = client_call(invocation->client, &call, error);
    if (host && !invocation->wants_json)
        host_print(host);
    bool can_run = json_object_get(host, "auto_engine");
    return invocation_finish(invocation, host) &&
           (can_run || error_set(error, ERR_NO_ENGINE, "no engine works on this host"));
}
