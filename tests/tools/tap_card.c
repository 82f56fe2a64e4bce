/* Drives virtio-net and the NAT without a CPU. The guest is a network namespace, whose tap device,
 * with 12-byte virtio headers, is standard input. It ends with that device.
 *
 *   tap_card PORT      opens that port of the host's loopback */
#include <stdlib.h>

#include "devices/net/nat.h"
#include "devices/virtio/net.h"
#include "host/channel.h"
#include "host/files.h"
#include "tests/unit/support/virtio_driver.h"

enum { RECEIVE, TRANSMIT, OFFLOADS = 1 << 0 | 1 << 1 | 1 << 7 | 1 << 11 };

static void on_msi(void *driver, uint32_t vector)
{
    uint32_t size;
    for (uint8_t *frame; vector == RECEIVE + 1 && (frame = driver_used(driver, RECEIVE, &size));) {
        file_write(0, frame, size);
        driver_offer(driver, RECEIVE, NULL, 0, DRIVER_BUFFER_SIZE);
    }
}

int main(int count, char **arguments)
{
    struct virtio_driver driver;
    struct error error;
    struct nat *nat = count == 2 ? nat_create(&dns_host_resolver, &error) : NULL;
    if (!nat)
        return EXIT_FAILURE;
    host_channel_ignore_hang_ups();
    uint16_t port = (uint16_t)strtoul(arguments[1], NULL, 10);
    nat_set_access(nat, &(struct nat_access){.host_ports = &port, .host_port_count = 1}, &error);
    driver_init(&driver);
    driver.card.device = virtio_net_create(driver.card.board, driver.card.bus, PCI_CARD_SLOT, nat,
                                           (uint8_t[6]){2}, &error);
    driver_start(&driver, OFFLOADS, 2);
    fake_board_on_msi(driver.card.board, on_msi, &driver);
    for (unsigned i = 0; i < DRIVER_CHAINS; i++)
        driver_offer(&driver, RECEIVE, NULL, 0, DRIVER_BUFFER_SIZE);
    for (int64_t size; (size = file_read(0, driver_next_buffer(&driver, TRANSMIT),
                                         DRIVER_BUFFER_SIZE, -1)) > 0;) {
        driver_offer(&driver, TRANSMIT, NULL, (size_t)size, 0);
        driver_kick(&driver, TRANSMIT);
        driver_used(&driver, TRANSMIT, &(uint32_t){0});
    }
    return EXIT_SUCCESS;
}
