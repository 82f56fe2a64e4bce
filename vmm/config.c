#include "vmm/config.h"

#include <stddef.h>
#include <string.h>

#include "vmm/engine.h"

enum kind { END, FLAG, COUNT, BYTES, STRING, DESCRIPTOR, OBJECT, LIST };

/* One table per struct serves both directions. A member at its default is not sent, so a worker
 * from before that member existed takes the rest. A default must therefore never change, and in a
 * list's items it is zero, or no file. */
struct field {
    const char *name;
    enum kind kind;
    size_t offset, size;
    const struct field *members; /* of an object, or of a list's items */
    size_t count_offset, item_size;
};

#define MEMBER(type, name) (((struct type *)0)->name)
#define FIELD(type, member, kind_, ...)                                                            \
    {                                                                                              \
        .name = #member, .kind = (kind_), .offset = offsetof(struct type, member),                 \
        .size = sizeof MEMBER(type, member), __VA_ARGS__                                           \
    }
#define LIST_FIELD(type, member, count, items)                                                     \
    FIELD(type, member, LIST, .members = (items), .count_offset = offsetof(struct type, count),    \
          .item_size = sizeof MEMBER(type, member)[0])

static const struct field bare_file[] = {{.name = "file", .kind = DESCRIPTOR}, {0}};

static const struct field layer_fields[] = {
    FIELD(machine_disk_layer, file, DESCRIPTOR),
    FIELD(machine_disk_layer, format, STRING),
    {0},
};

static const struct field disk_fields[] = {
    FIELD(machine_disk, controller, STRING),
    FIELD(machine_disk, cache, FLAG),
    FIELD(machine_disk, read_only, FLAG),
    FIELD(machine_disk, cdrom, FLAG),
    LIST_FIELD(machine_disk, layers, layer_count, layer_fields),
    {0},
};

static const struct field saved_fields[] = {
    FIELD(machine_saved, state, DESCRIPTOR),
    LIST_FIELD(machine_saved, layers, layer_count, bare_file),
    FIELD(machine_saved, new_generation, FLAG),
    FIELD(machine_saved, check_later_ms, COUNT),
    {0},
};

static const struct field firmware_fields[] = {
    FIELD(machine_firmware, enabled, FLAG),
    FIELD(machine_firmware, code, DESCRIPTOR),
    FIELD(machine_firmware, display_rom, DESCRIPTOR),
    FIELD(machine_firmware, variables, DESCRIPTOR),
    FIELD(machine_firmware, has_vga, FLAG),
    {0},
};

static const struct field bare_port[] = {{.name = "port", .kind = COUNT, .size = sizeof(unsigned)},
                                         {0}};

static const struct field forward_fields[] = {
    FIELD(machine_forward, udp, FLAG),
    FIELD(machine_forward, host_address, STRING),
    FIELD(machine_forward, host_port, COUNT),
    FIELD(machine_forward, guest_port, COUNT),
    FIELD(machine_forward, listener, DESCRIPTOR),
    {0},
};

static const struct field membership_fields[] = {
    FIELD(machine_membership, network, STRING),
    FIELD(machine_membership, address, STRING),
    {0},
};

static const struct field share_fields[] = {
    FIELD(machine_share, id, BYTES),
    FIELD(machine_share, folder, DESCRIPTOR),
    FIELD(machine_share, read_only, FLAG),
    FIELD(machine_share, mount_point, STRING),
    {0},
};

static const struct field backends_fields[] = {
    FIELD(machine_backends, network, FLAG),
    FIELD(machine_backends, card, FLAG),
    FIELD(machine_backends, lends_ports, FLAG),
    FIELD(machine_backends, rules, STRING),
    LIST_FIELD(machine_backends, memberships, membership_count, membership_fields),
    LIST_FIELD(machine_backends, forwards, forward_count, forward_fields),
    LIST_FIELD(machine_backends, host_ports, host_port_count, bare_port),
    LIST_FIELD(machine_backends, shares, share_count, share_fields),
    {0},
};

static const struct field gpu_share_fields[] = {
    FIELD(gpu_share, context, BYTES),
    FIELD(gpu_share, memory, BYTES),
    FIELD(gpu_share, file, DESCRIPTOR),
    {0},
};

static const struct field gpu_shares_fields[] = {
    LIST_FIELD(gpu_shares, items, count, gpu_share_fields),
    {0},
};

static const struct field gpu_fields[] = {
    FIELD(machine_gpu, enabled, FLAG),
    FIELD(machine_gpu, choice, STRING),
    FIELD(machine_gpu, memory, BYTES),
    FIELD(machine_gpu, share_key, STRING),
    FIELD(machine_gpu, borrowed, OBJECT, .members = gpu_shares_fields),
    {0},
};

static const struct field smbios_fields[] = {
    FIELD(smbios_names, manufacturer, STRING),
    FIELD(smbios_names, product, STRING),
    FIELD(smbios_names, serial, STRING),
    FIELD(smbios_names, board, STRING),
    {0},
};

static const struct field config_fields[] = {
    FIELD(machine_config, engine, STRING),
    FIELD(machine_config, fallbacks, COUNT),
    FIELD(machine_config, cpus, COUNT),
    FIELD(machine_config, memory, BYTES),
    FIELD(machine_config, cpu_features, STRING),
    FIELD(machine_config, uuid, STRING),
    FIELD(machine_config, stop_on_reboot, FLAG),
    FIELD(machine_config, start_paused, FLAG),
    FIELD(machine_config, profile, STRING),
    FIELD(machine_config, smc_key, STRING),
    FIELD(machine_config, keyboard, FLAG),
    FIELD(machine_config, smbios, OBJECT, .members = smbios_fields),
    FIELD(machine_config, rtc, STRING),
    FIELD(machine_config, nic, STRING),
    FIELD(machine_config, nic_slot, COUNT),
    FIELD(machine_config, mac, STRING),
    FIELD(machine_config, kernel, DESCRIPTOR),
    FIELD(machine_config, initrd, DESCRIPTOR),
    FIELD(machine_config, extra_initrd, DESCRIPTOR),
    FIELD(machine_config, append, STRING),
    FIELD(machine_config, firmware, OBJECT, .members = firmware_fields),
    LIST_FIELD(machine_config, disks, disk_count, disk_fields),
    /* Workers of earlier releases know the back ends by this name. */
    {.name = "links",
     .kind = OBJECT,
     .offset = offsetof(struct machine_config, backends),
     .size = sizeof(struct machine_backends),
     .members = backends_fields},
    FIELD(machine_config, gpu, OBJECT, .members = gpu_fields),
    FIELD(machine_config, serial_log, DESCRIPTOR),
    FIELD(machine_config, saved, OBJECT, .members = saved_fields),
    {0},
};

void machine_config_init(struct machine_config *config)
{
    *config = (struct machine_config){
        .engine = "auto",
        .cpus = 1,
        .memory = 512 << 20,
        .kernel = MACHINE_NO_FILE,
        .initrd = MACHINE_NO_FILE,
        .extra_initrd = MACHINE_NO_FILE,
        .firmware = {false, MACHINE_NO_FILE, MACHINE_NO_FILE, MACHINE_NO_FILE, false},
        .serial_log = MACHINE_NO_FILE,
        .saved.state = MACHINE_NO_FILE,
    };
}

void machine_snapshot_init(struct machine_snapshot *snapshot)
{
    *snapshot = (struct machine_snapshot){
        .state = MACHINE_NO_FILE, .memory = MACHINE_NO_FILE, .parent = MACHINE_NO_FILE};
    for (unsigned i = 0; i < MACHINE_MAX_DISKS; i++)
        snapshot->overlays[i] = MACHINE_NO_FILE;
}

bool machine_config_check(const struct machine_config *config, struct error *error)
{
    if (profile_named(config->profile) == PROFILE_UNKNOWN)
        return error_set(error, ERR_INVALID_CONFIG, "there is no profile \"%s\"", config->profile);
    if (config->cpus < 1 || config->cpus > ENGINE_MAX_CPUS)
        return error_set(error, ERR_INVALID_CONFIG, "a machine has 1 to %d vCPUs, not %u",
                         ENGINE_MAX_CPUS, config->cpus);
    if (config->memory < MACHINE_MIN_MEMORY || config->memory > MACHINE_MAX_MEMORY ||
        config->memory % (1 << 20) != 0)
        return error_set(error, ERR_INVALID_CONFIG,
                         "memory must be a whole number of MiB, from %u MiB to %u GiB",
                         (unsigned)(MACHINE_MIN_MEMORY >> 20),
                         (unsigned)(MACHINE_MAX_MEMORY >> 30));
    if (config->firmware.has_vga && config->gpu.enabled) /* a board has one window */
        return error_set(error, ERR_INVALID_CONFIG, "a machine has a VGA or a GPU, not both");
    if (config->nic_slot > MACHINE_MAX_NIC_SLOT)
        return error_set(error, ERR_INVALID_CONFIG, "the card's slot must be at most %d",
                         MACHINE_MAX_NIC_SLOT);
    for (unsigned i = 0; i < config->disk_count; i++) {
        const char *controller = config->disks[i].controller;
        if (strcmp(controller, "nvme") != 0 && strcmp(controller, "scsi") != 0 &&
            strcmp(controller, "sata") != 0)
            return error_set(error, ERR_INVALID_CONFIG,
                             "unknown disk controller \"%s\"; use nvme, scsi or sata", controller);
        if (config->disks[i].layer_count == 0)
            return error_set(error, ERR_INVALID_CONFIG, "disk %u has no file", i);
    }
    return true;
}

static unsigned list_count(const struct field *field, const char *object)
{
    return *(const unsigned *)(object + field->count_offset);
}

/* `defaults` is laid out like `object`; NULL stands for zeros. */
static bool field_is_default(const struct field *field, const char *object, const char *defaults)
{
    static const uint64_t zero;
    const char *value = object + field->offset;
    const char *usual = defaults ? defaults + field->offset : NULL;
    switch (field->kind) {
    case DESCRIPTOR: return *(const uv_file *)value == MACHINE_NO_FILE;
    case STRING: return strcmp(value, usual ? usual : "") == 0;
    case LIST: return list_count(field, object) == 0;
    case OBJECT:
        for (const struct field *member = field->members; member->kind != END; member++)
            if (!field_is_default(member, value, usual))
                return false;
        return true;
    default: return memcmp(value, usual ? usual : (const char *)&zero, field->size) == 0;
    }
}

static json_t *object_pack(const struct field *fields, const char *object, const char *defaults,
                           struct host_files *files);

static json_t *field_pack(const struct field *field, const char *object, const char *defaults,
                          struct host_files *files)
{
    const void *value = object + field->offset;
    switch (field->kind) {
    case FLAG: return json_boolean(*(const bool *)value);
    case COUNT: return json_integer(*(const unsigned *)value);
    case BYTES: return json_integer((json_int_t) * (const uint64_t *)value);
    case STRING: return json_string(value);
    case OBJECT:
        return object_pack(field->members, value, defaults ? defaults + field->offset : NULL,
                           files);
    case DESCRIPTOR:
        if (files->count == HOST_MAX_FILES)
            return NULL;
        files->files[files->count] = *(const uv_file *)value;
        return json_integer(files->count++);
    default: break;
    }
    json_t *list = json_array();
    for (unsigned i = 0; i < list_count(field, object); i++) {
        const char *item = (const char *)value + i * field->item_size;
        if (json_array_append_new(list, object_pack(field->members, item, NULL, files)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *object_pack(const struct field *fields, const char *object, const char *defaults,
                           struct host_files *files)
{
    json_t *packed = json_object();
    for (const struct field *field = fields; field->kind != END; field++) {
        if (field_is_default(field, object, defaults))
            continue;
        if (json_object_set_new(packed, field->name, field_pack(field, object, defaults, files)) !=
            0) {
            json_decref(packed);
            return NULL;
        }
    }
    return packed;
}

json_t *machine_config_pack(const struct machine_config *config, struct host_files *files,
                            struct error *error)
{
    struct machine_config defaults;
    machine_config_init(&defaults);
    json_t *packed =
        object_pack(config_fields, (const char *)config, (const char *)&defaults, files);
    if (!packed && files->count == HOST_MAX_FILES)
        error_set(error, ERR_INVALID_CONFIG, "a machine can use at most %d files", HOST_MAX_FILES);
    else if (!packed)
        error_set(error, ERR_INVALID_CONFIG, "the machine's settings are not UTF-8");
    return packed;
}

static bool object_unpack(const struct field *fields, char *object, json_t *packed,
                          const struct host_files *files, struct error *error);

static bool field_unpack(const struct field *field, char *object, json_t *packed,
                         const struct host_files *files, struct error *error)
{
    void *value = object + field->offset;
    json_int_t number = json_is_integer(packed) ? json_integer_value(packed) : -1;
    if (field->kind == FLAG && json_is_boolean(packed)) {
        *(bool *)value = json_is_true(packed);
    } else if (field->kind == COUNT && number >= 0 && number <= UINT32_MAX) {
        *(unsigned *)value = number;
    } else if (field->kind == BYTES && number >= 0) {
        *(uint64_t *)value = number;
    } else if (field->kind == STRING && json_is_string(packed) &&
               json_string_length(packed) < field->size) {
        memcpy(value, json_string_value(packed), json_string_length(packed) + 1);
    } else if (field->kind == DESCRIPTOR && json_is_null(packed)) {
        *(uv_file *)value = MACHINE_NO_FILE;
    } else if (field->kind == DESCRIPTOR && number >= 0 && number < files->count) {
        *(uv_file *)value = files->files[number];
    } else if (field->kind == OBJECT) {
        return object_unpack(field->members, value, packed, files, error);
    } else if (field->kind == LIST && json_is_array(packed) &&
               json_array_size(packed) <= field->size / field->item_size) {
        *(unsigned *)(object + field->count_offset) = json_array_size(packed);
        for (size_t i = 0; i < json_array_size(packed); i++)
            if (!object_unpack(field->members, (char *)value + i * field->item_size,
                               json_array_get(packed, i), files, error))
                return false;
    } else {
        return error_set(error, ERR_INVALID_CONFIG, "bad value for the machine's %s", field->name);
    }
    return true;
}

static bool object_unpack(const struct field *fields, char *object, json_t *packed,
                          const struct host_files *files, struct error *error)
{
    if (!json_is_object(packed))
        return error_set(error, ERR_INVALID_CONFIG, "the machine's settings are not an object");
    for (const struct field *field = fields; field->kind != END; field++)
        if (field->kind == DESCRIPTOR)
            *(uv_file *)(object + field->offset) = MACHINE_NO_FILE;
    const char *name;
    json_t *value;
    json_object_foreach (packed, name, value) {
        const struct field *field = fields;
        while (field->kind != END && strcmp(field->name, name) != 0)
            field++;
        if (field->kind == END)
            return error_set(error, ERR_INVALID_CONFIG, "a machine has no setting \"%s\"", name);
        if (!field_unpack(field, object, value, files, error))
            return false;
    }
    return true;
}

bool machine_config_unpack(struct machine_config *config, json_t *packed,
                           const struct host_files *files, struct error *error)
{
    machine_config_init(config);
    return object_unpack(config_fields, (char *)config, packed, files, error);
}
