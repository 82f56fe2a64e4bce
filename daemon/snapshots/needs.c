#include "daemon/snapshots/needs.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/store/checkpoint.h"
#include "daemon/store/states.h"
#include "daemon/trial/gpus.h"
#include "vmm/state_file.h"

#define CPU_FEATURES "vm.berth.cpu-features" /* with commas between them */
#define GPU_NAME "vm.berth.gpu"
#define GPU_DRIVER "vm.berth.gpu-driver"

static json_t *features_describe(const struct x86_model *model)
{
    char names[X86_WORDS * 32 * 16] = "";
    size_t length = 0;
    const struct x86_feature_info *info;
    for (size_t i = 0; (info = x86_feature_at(i)) && length < sizeof names; i++)
        if (x86_model_has(model, info->feature))
            length += (size_t)snprintf(names + length, sizeof names - length, "%s%s",
                                       length ? "," : "", info->name);
    return json_string(names);
}

json_t *needs_describe(json_t *checkpoint, const char *folder, struct error *error)
{
    json_t *state = checkpoint_state(checkpoint);
    if (!state)
        return json_object();
    struct x86_model model;
    struct state_gpu gpu;
    uv_file file = layer_open(folder, state_file(state), error);
    bool ok = file >= 0 && state_file_load_model(file, &model, error) &&
              state_file_find_gpu(file, &gpu, error);
    file_close(file);
    if (!ok)
        return NULL;
    return json_pack("{so so* so*}", CPU_FEATURES, features_describe(&model), GPU_NAME,
                     *gpu.name ? text_from(gpu.name) : NULL, GPU_DRIVER,
                     *gpu.name ? text_from(gpu.driver) : NULL);
}

static bool feature_add(struct x86_model *model, const char *name, size_t length)
{
    const struct x86_feature_info *info;
    for (size_t i = 0; (info = x86_feature_at(i)); i++) {
        if (strlen(info->name) == length && !memcmp(info->name, name, length)) {
            model->features[info->feature / 32] |= 1U << info->feature % 32;
            return true;
        }
    }
    return false;
}

static bool features_check(const char *names, struct error *error)
{
    struct x86_model model = {0};
    for (size_t length; *names; names += length + (names[length] == ',')) {
        length = strcspn(names, ",");
        if (!feature_add(&model, names, length))
            return error_set(error, ERR_CPU_FEATURE_MISSING,
                             "it needs the CPU feature %.*s, which this Berth does not know; "
                             "upgrade Berth",
                             length < 40 ? (int)length : 40, names);
    }
    return x86_model_check_host(&model, error);
}

static bool gpu_check(struct service *service, const char *name, const char *driver,
                      struct error *error)
{
    json_t *report = gpus_describe(service), *gpus = json_object_get(report, "gpus");
    bool is_there = false;
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        json_t *gpu = json_array_get(gpus, i);
        is_there |= !strcmp(text_member(gpu, "name", ""), name) &&
                    !strcmp(text_member(gpu, "driver", ""), driver);
    }
    json_decref(report);
    return is_there || error_set(error, ERR_GPU_MISMATCH,
                                 "its programs were saved on %.200s with the driver %.200s, which "
                                 "this host lacks; `berth doctor` lists what it has",
                                 name, driver);
}

bool needs_check(struct service *service, json_t *annotations, struct error *error)
{
    const char *gpu = text_member(annotations, GPU_NAME, NULL);
    return features_check(text_member(annotations, CPU_FEATURES, ""), error) &&
           (!gpu || gpu_check(service, gpu, text_member(annotations, GPU_DRIVER, ""), error));
}
