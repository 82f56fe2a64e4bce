/* The Q35 memory controller hub in slot 0, and the two ways into configuration space. */
#pragma once

#include "devices/pci/bus.h"

enum {
    HOST_BRIDGE_PORTS = 0xcf8,
    HOST_BRIDGE_RESET_PORT = 0xcf9,
    HOST_BRIDGE_RESET_VALUE = 0x06,
    HOST_BRIDGE_REGISTERS = 0x38, /* from PCIEXBAR to the last PAM register */
};

struct host_bridge {
    struct board *board;
    struct pci_bus *bus;
    struct pci_function *function;
    struct board_region *ecam;
    uv_mutex_t lock;
    uint32_t address;
    uint8_t reset_control;
    uint8_t registers[HOST_BRIDGE_REGISTERS];
};

void host_bridge_init(struct host_bridge *bridge, struct board *board);
bool host_bridge_attach(struct host_bridge *bridge, struct pci_bus *bus, struct error *error);
void host_bridge_enable_ecam(struct host_bridge *bridge);
uint64_t host_bridge_ecam_address(struct host_bridge *bridge);
void host_bridge_state(struct host_bridge *bridge, struct state *state);
void host_bridge_destroy(struct host_bridge *bridge);
