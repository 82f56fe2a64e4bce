#include "vmm/backends.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "common/agent_protocol.h"
#include "devices/e1000/e1000.h"
#include "devices/net/nat.h"
#include "devices/virtio/fs.h"
#include "devices/virtio/net.h"
#include "devices/virtio/vsock.h"
#include "host/descriptor.h"

_Static_assert(MACHINE_MAX_FORWARDS <= FORWARDS_MAX && MACHINE_MAX_SHARES <= FS_SHARES_MAX,
               "the devices hold all that a machine may have");

struct greeting {
    size_t size;
    uint8_t bytes[(MACHINE_MAX_SHARES + 1) * (MACHINE_MAX_MOUNT_POINT + 64)];
};

static uint8_t *greeting_add(struct greeting *greeting, enum agent_frame_type type, size_t size)
{
    uint8_t *header = greeting->bytes + greeting->size;
    agent_header_store(header, type, (uint32_t)size);
    greeting->size += AGENT_HEADER_SIZE + size;
    return header + AGENT_HEADER_SIZE;
}

static void wide_number_store(uint8_t *bytes, uint64_t number)
{
    agent_number_store(bytes, (uint32_t)(number >> 32));
    agent_number_store(bytes + 4, (uint32_t)number);
}

static void greeting_write(struct greeting *greeting, const struct backends *backends)
{
    uv_timeval64_t now;
    uv_gettimeofday(&now);
    uint8_t *clock = greeting_add(greeting, AGENT_CLOCK, 12);
    wide_number_store(clock, (uint64_t)now.tv_sec);
    agent_number_store(clock + 8, (uint32_t)now.tv_usec * 1000);
    if (backends->nat)
        greeting_add(greeting, AGENT_NETWORK, 0);
    for (unsigned i = 0; i < backends->config.share_count; i++) {
        const struct machine_share *share = &backends->config.shares[i];
        size_t length = strlen(share->mount_point);
        uint8_t *payload = greeting_add(greeting, AGENT_SHARE, 4 + FS_SHARE_NAME_SIZE + length);
        agent_number_store(payload, share->read_only);
        snprintf((char *)payload + 4, FS_SHARE_NAME_SIZE, FS_SHARE_NAME_FORMAT, share->id);
        memcpy(payload + 4 + FS_SHARE_NAME_SIZE, share->mount_point, length);
    }
    if (backends->is_copy)
        uv_random(NULL, NULL, greeting_add(greeting, AGENT_ENTROPY, AGENT_ENTROPY_SIZE),
                  AGENT_ENTROPY_SIZE, 0, NULL);
    wide_number_store(greeting_add(greeting, AGENT_EPOCH, 8), backends->epoch);
}

void backends_connect_agent(struct backends *backends, uv_file connection)
{
    if (!backends->vsock) {
        descriptor_close(connection);
        return;
    }
    struct greeting greeting;
    greeting.size = 0;
    greeting_write(&greeting, backends);
    virtio_vsock_connect(backends->vsock, AGENT_PORT, connection, greeting.bytes, greeting.size);
}

void backends_refresh_guest(struct backends *backends)
{
    /* Random, as a restored guest remembers the epoch of another process. */
    uv_random(NULL, NULL, &backends->epoch, sizeof backends->epoch, 0, NULL);
    backends_connect_agent(backends, -1);
}

static void on_knock(void *backends, uint32_t port)
{
    if (port == AGENT_PORT)
        backends_connect_agent(backends, -1);
}

static void shares_offer(const struct backends *backends)
{
    struct fs_share shares[MACHINE_MAX_SHARES];
    for (unsigned i = 0; i < backends->config.share_count; i++) {
        const struct machine_share *share = &backends->config.shares[i];
        shares[i] = (struct fs_share){share->id, share->folder, share->read_only};
    }
    if (backends->fs)
        virtio_fs_set_shares(backends->fs, shares, backends->config.share_count);
}

static bool network_change(struct nat *nat, const struct machine_backends *config,
                           struct error *error)
{
    struct forwards forwards = {.count = config->forward_count};
    for (unsigned i = 0; i < config->forward_count; i++) {
        const struct machine_forward *wanted = &config->forwards[i];
        forwards.list[i] = (struct forward){.udp = wanted->udp,
                                            .host_port = (uint16_t)wanted->host_port,
                                            .guest_port = (uint16_t)wanted->guest_port};
        memcpy(forwards.list[i].host_address, wanted->host_address, sizeof wanted->host_address);
    }
    uint16_t ports[MACHINE_MAX_HOST_PORTS];
    for (unsigned i = 0; i < config->host_port_count; i++)
        ports[i] = (uint16_t)config->host_ports[i];
    if (!nat_publish(nat, &forwards, error))
        return false;
    nat_allow_host_ports(nat, ports, config->host_port_count);
    return true;
}

bool backends_change(struct backends *backends, const struct machine_backends *config,
                     struct error *error)
{
    if (backends->nat && !network_change(backends->nat, config, error))
        return false;
    backends->config = *config;
    shares_offer(backends);
    backends_refresh_guest(backends);
    return true;
}

bool backends_open(struct backends *backends, const struct machine_backends *config,
                   struct error *error)
{
    if (config->network && !(backends->nat = nat_create(&dns_host_resolver, error)))
        return false;
    return backends_change(backends, config, error);
}

void backends_close(struct backends *backends)
{
    if (backends->nat)
        nat_destroy(backends->nat);
    backends->nat = NULL;
}

struct device *backends_add_card(struct backends *backends, struct board *board,
                                 struct pci_bus *bus, unsigned slot,
                                 const struct machine_config *config, struct error *error)
{
    enum { LOCALLY_ADMINISTERED = 2 };
    uint8_t mac[MAC_SIZE] = {LOCALLY_ADMINISTERED};
    memcpy(mac + 1, &(uint64_t){XXH64(config->uuid, strlen(config->uuid), 0)}, MAC_SIZE - 1);
    if (profile_named(config->profile) != PROFILE_LINUX)
        return e1000_create(board, bus, slot, backends->nat, mac, error);
    return virtio_net_create(board, bus, slot, backends->nat, mac, error);
}

struct device *backends_add_vsock(struct backends *backends, struct board *board,
                                  struct pci_bus *bus, unsigned slot, struct error *error)
{
    return backends->vsock = virtio_vsock_create(board, bus, slot, on_knock, backends, error);
}

struct device *backends_add_fs(struct backends *backends, struct board *board, struct pci_bus *bus,
                               unsigned slot, struct error *error)
{
    backends->fs = virtio_fs_create(board, bus, slot, AGENT_SHARES_TAG, error);
    shares_offer(backends);
    return backends->fs;
}

void backends_unplug(struct backends *backends)
{
    backends->vsock = backends->fs = NULL;
}

json_t *backends_ports(const struct backends *backends)
{
    json_t *ports = backends->nat ? json_array() : NULL;
    for (unsigned i = 0; ports && i < nat_published(backends->nat)->count; i++)
        json_array_append_new(ports,
                              json_integer(nat_published(backends->nat)->list[i].bound_port));
    return ports;
}
