/* IP fragments, which libslirp never sees: it knows none of IPv6, bad ones of IPv4 crash it, and
 * its MTU is far larger than the guest's. */
#pragma once

#include "devices/net/packet.h"

enum { REASSEMBLY_SLOTS = 4 };

/* The guest's datagrams that have come in part. */
struct reassembly {
    struct partial_datagram *slots[REASSEMBLY_SLOTS];
    unsigned next_slot;
};

bool packet_is_fragment(const struct packet *packet);

/* Fragments must come in order. After the last, this returns the whole frame, which lasts until
 * the next call, and changes `packet` to match. Until then it returns NULL. */
const uint8_t *reassembly_add(struct reassembly *reassembly, const uint8_t *frame,
                              struct packet *packet);
void reassembly_free(struct reassembly *reassembly);

/* Writes the fragment that starts `offset` bytes after the IP header, and that fills
 * ETHERNET_FRAME_MAX at most. Returns how many bytes it carries. `id` serves IPv6 only. */
size_t fragment_cut(uint8_t *part, const uint8_t *frame, const struct packet *packet, size_t offset,
                    uint32_t id);
