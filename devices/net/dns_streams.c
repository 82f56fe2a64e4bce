#include "devices/net/dns_streams.h"

#include <string.h>

#include "devices/bytes.h"

enum { SEGMENT_SIZE = 536 }; /* TCP's default MSS */

static struct dns_stream *stream_find(struct dns_streams *streams, const struct packet *reply)
{
    for (unsigned i = 0; i < DNS_STREAMS_MAX; i++) {
        const struct packet *own = &streams->streams[i].reply;
        if (own->protocol &&
            !memcmp(&own->destination, &reply->destination, sizeof own->destination))
            return &streams->streams[i];
    }
    return NULL;
}

static void segment_send(struct dns_streams *streams, struct dns_stream *stream, uint8_t flags,
                         const uint8_t *data, size_t size)
{
    stream->reply.tcp_flags = TCP_FLAG_ACK | flags;
    wire_inject(streams->wire, &stream->reply, data, size);
    stream->reply.sequence += (uint32_t)size + !!(flags & (TCP_FLAG_SYN | TCP_FLAG_FIN));
    stream->last_use = ++streams->uses;
}

static void stream_free(struct dns_stream *stream)
{
    stream->reply.protocol = 0;
    stream->last_use = 0;
}

static void stream_finish_if_done(struct dns_streams *streams, struct dns_stream *stream)
{
    if (!stream->has_finished || stream->unanswered)
        return;
    segment_send(streams, stream, TCP_FLAG_FIN, NULL, 0);
    stream_free(stream);
}

static struct dns_stream *stream_least_used(struct dns_streams *streams)
{
    struct dns_stream *least = streams->streams;
    for (unsigned i = 1; i < DNS_STREAMS_MAX; i++)
        if (streams->streams[i].last_use < least->last_use)
            least = &streams->streams[i];
    return least;
}

static void stream_open(struct dns_streams *streams, struct dns_stream *stream,
                        const struct packet *syn)
{
    *stream = (struct dns_stream){.reply = packet_reversed(syn)};
    stream->reply.acknowledged = syn->sequence + 1;
    segment_send(streams, stream, TCP_FLAG_SYN, NULL, 0);
}

/* False for bytes that are no query. */
static bool stream_read(struct dns_streams *streams, struct dns_stream *stream, const uint8_t *data,
                        size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (stream->size == sizeof stream->input)
            return false;
        stream->input[stream->size++] = data[i];
        if (stream->size != (size_t)DNS_LENGTH_SIZE + load_be16(stream->input))
            continue;
        struct dns_query query;
        if (!dns_query_parse(&query, stream->input + DNS_LENGTH_SIZE, load_be16(stream->input)))
            return false;
        stream->size = 0;
        stream->unanswered++;
        streams->ask(streams->context, &query, &stream->reply);
    }
    return true;
}

static void stream_take(struct dns_streams *streams, struct dns_stream *stream,
                        const uint8_t *frame, const struct packet *packet)
{
    bool is_next = packet->sequence == stream->reply.acknowledged && !stream->has_finished;
    if (is_next)
        stream->reply.acknowledged = packet_sequence_end(packet);
    segment_send(streams, stream, 0, NULL, 0);
    if (!is_next)
        return;
    if (!stream_read(streams, stream, frame + packet->payload_offset,
                     packet->end - packet->payload_offset)) {
        segment_send(streams, stream, TCP_FLAG_RST, NULL, 0);
        stream_free(stream);
        return;
    }
    stream->has_finished = packet->tcp_flags & TCP_FLAG_FIN;
    stream_finish_if_done(streams, stream);
}

void dns_streams_take(struct dns_streams *streams, const uint8_t *frame,
                      const struct packet *packet)
{
    struct packet reply = packet_reversed(packet);
    struct dns_stream *stream = stream_find(streams, &reply);
    bool is_bare_ack = packet_sequence_end(packet) == packet->sequence;
    if (packet_is_syn(packet))
        stream_open(streams, stream ?: stream_least_used(streams), packet);
    else if (stream && packet->tcp_flags & TCP_FLAG_RST)
        stream_free(stream);
    else if (stream && !is_bare_ack)
        stream_take(streams, stream, frame, packet);
    else if (!is_bare_ack)
        wire_refuse(streams->wire, packet);
}

void dns_streams_answer(struct dns_streams *streams, const struct packet *reply,
                        const struct dns_answer *answer)
{
    struct dns_stream *stream = stream_find(streams, reply);
    if (!stream || !stream->unanswered)
        return;
    uint8_t length[DNS_LENGTH_SIZE];
    store_be16(length, answer->size);
    segment_send(streams, stream, 0, length, sizeof length);
    for (size_t at = 0; at < answer->size; at += SEGMENT_SIZE)
        segment_send(streams, stream, TCP_FLAG_PUSH, answer->message + at,
                     min_u64(SEGMENT_SIZE, answer->size - at));
    stream->unanswered--;
    stream_finish_if_done(streams, stream);
}
