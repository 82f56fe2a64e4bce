#include "devices/smc.h"
#include "devices/bytes.h"

#include <stdlib.h>

enum { PORT_DATA = 0x00, PORT_COMMAND = 0x04, PORT_RESULT = 0x1e };
enum { READ = 0x10, WRITE, NAME_BY_INDEX, DESCRIBE };
enum { HAS_DATA = 0x01, BUSY = 0x04, GOT_COMMAND = 0x08 };
enum {
    SUCCESS,
    SPURIOUS_DATA = 0x81,
    BAD_COMMAND,
    NO_SUCH_KEY = 0x84,
    NOT_WRITABLE = 0x86,
    WRONG_SIZE,
    BAD_INDEX = 0xb8,
};
enum { READABLE = 0x80, WRITABLE = 0x40 };
enum { NAME_SIZE = 4, VALUE_SIZE = 32, HEAD_SIZE = NAME_SIZE + 1 };

/* In the order of their names, as drivers search by halves. */
static const struct key {
    char name[NAME_SIZE + 1], type[5];
    uint8_t size, access;
    uint32_t saved_as;
    uint8_t initial[6];
} keys[] = {
    {"#KEY", "ui32", 4, READABLE, 0, {0}},
    {"$Adr", "ui32", 4, READABLE, 0, {0, 0, SMC_PORT >> 8, 0}},
    {"$Num", "ui8 ", 1, READABLE, 0, {1}},            /* of controllers */
    {"FNum", "ui8 ", 1, READABLE, 0, {0}},            /* of fans */
    {"MSSD", "si8 ", 1, READABLE | WRITABLE, 1, {5}}, /* the last shutdown was orderly */
    {"MSSP", "si8 ", 1, READABLE | WRITABLE, 2, {5}}, /* and the last sleep */
    {"NATJ", "ui8 ", 1, READABLE | WRITABLE, 3, {0}}, /* a timer's job, and its time */
    {"NATi", "ui16", 2, READABLE | WRITABLE, 4, {0}},
    {"NTOK", "ui8 ", 1, READABLE | WRITABLE, 5, {0}}, /* whether it may interrupt */
    {"OSK0", "ch8*", VALUE_SIZE, READABLE, 0, {0}},
    {"OSK1", "ch8*", VALUE_SIZE, READABLE, 0, {0}},
    {"REV ", "{rev", 6, READABLE, 0, {1, 0x13, 0x0f, 0, 0, 3}},
};

enum { KEYS = sizeof keys / sizeof *keys };

struct smc {
    struct device device;
    uv_mutex_t lock;
    uint8_t command; /* in progress, or 0 */
    uint8_t result;
    uint8_t taken, request[HEAD_SIZE + VALUE_SIZE]; /* a name or index, a size, a value */
    uint8_t given;                                  /* bytes of the answer */
    uint8_t values[KEYS][VALUE_SIZE];
};

/* KEYS if there is none. */
static unsigned key_named(const void *name)
{
    unsigned index = 0;
    while (index < KEYS && memcmp(keys[index].name, name, NAME_SIZE) != 0)
        index++;
    return index;
}

static unsigned key_asked_for(const struct smc *smc)
{
    return smc->command == NAME_BY_INDEX ? min_u64(load_be32(smc->request), KEYS)
                                         : key_named(smc->request);
}

/* Made afresh for each byte, so that the secret is in no saved field. 0 until the request is in. */
static unsigned answer_make(const struct smc *smc, uint8_t answer[VALUE_SIZE])
{
    unsigned index = key_asked_for(smc);

    if (index == KEYS || smc->taken < (smc->command == READ ? HEAD_SIZE : NAME_SIZE))
        return 0;
    switch (smc->command) {
    case READ:
        memcpy(answer, smc->values[index], VALUE_SIZE);
        return min_u64(smc->request[NAME_SIZE], VALUE_SIZE);
    case NAME_BY_INDEX: memcpy(answer, keys[index].name, NAME_SIZE); return NAME_SIZE;
    case DESCRIBE:
        answer[0] = keys[index].size;
        memcpy(answer + 1, keys[index].type, 4);
        answer[5] = keys[index].access;
        return 6;
    default: return 0;
    }
}

static void finish(struct smc *smc, uint8_t result)
{
    smc->command = smc->taken = smc->given = 0;
    smc->result = result;
}

static void request_judge(struct smc *smc)
{
    bool sized = smc->command == READ || smc->command == WRITE;
    unsigned index = key_asked_for(smc), size = smc->request[NAME_SIZE];

    if (smc->taken < (sized ? HEAD_SIZE : NAME_SIZE))
        return;
    if (sized && (!size || size > VALUE_SIZE)) {
        finish(smc, WRONG_SIZE);
    } else if (smc->command == WRITE && smc->taken < HEAD_SIZE + size) {
        return;
    } else if (index == KEYS) {
        finish(smc, smc->command == NAME_BY_INDEX ? BAD_INDEX : NO_SUCH_KEY);
    } else if (smc->command == WRITE) {
        uint8_t result = !(keys[index].access & WRITABLE) ? NOT_WRITABLE
                         : size != keys[index].size       ? WRONG_SIZE
                                                          : SUCCESS;
        if (result == SUCCESS)
            memcpy(smc->values[index], smc->request + HEAD_SIZE, size);
        finish(smc, result);
    }
}

static uint64_t smc_read(void *device, uint64_t offset, unsigned size)
{
    struct smc *smc = device;
    uint8_t answer[VALUE_SIZE], value = 0;

    (void)size;
    uv_mutex_lock(&smc->lock);
    unsigned answer_size = answer_make(smc, answer);
    if (offset == PORT_RESULT) {
        value = smc->result;
    } else if (offset == PORT_COMMAND && smc->command) {
        value = BUSY | (answer_size ? HAS_DATA : 0) | (smc->taken ? 0 : GOT_COMMAND);
    } else if (offset == PORT_DATA && smc->given < answer_size) {
        value = answer[smc->given++];
        if (smc->given == answer_size)
            finish(smc, SUCCESS);
    }
    uv_mutex_unlock(&smc->lock);
    return value;
}

/* Bytes that come while an answer waits are dropped: Linux sends a size with every command. */
static void smc_write(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct smc *smc = device;
    uint8_t answer[VALUE_SIZE], byte = (uint8_t)value;

    (void)size;
    uv_mutex_lock(&smc->lock);
    if (offset == PORT_COMMAND) {
        bool known = byte >= READ && byte <= DESCRIBE;
        finish(smc, known ? SUCCESS : BAD_COMMAND);
        smc->command = known ? byte : 0;
    } else if (offset == PORT_DATA && !smc->command) {
        smc->result = SPURIOUS_DATA;
    } else if (offset == PORT_DATA && !answer_make(smc, answer) &&
               smc->taken < sizeof smc->request) {
        smc->request[smc->taken++] = byte;
        request_judge(smc);
    }
    uv_mutex_unlock(&smc->lock);
}

static void smc_state(struct device *device, struct state *state)
{
    struct smc *smc = (struct smc *)device;

    state_u8(state, 1, &smc->command);
    state_u8(state, 2, &smc->result);
    state_u8(state, 3, &smc->taken);
    state_bytes(state, 4, smc->request, sizeof smc->request);
    state_u8(state, 5, &smc->given);
    for (unsigned i = 0; i < KEYS; i++) {
        if (keys[i].saved_as && state_enter(state, 6, keys[i].saved_as)) {
            state_bytes(state, 1, smc->values[i], keys[i].size);
            state_leave(state);
        }
    }
    state_check(state,
                (!smc->command || (smc->command >= READ && smc->command <= DESCRIBE)) &&
                    smc->taken < sizeof smc->request && smc->given < VALUE_SIZE,
                "the SMC's command");
}

static void smc_destroy(struct device *device)
{
    uv_mutex_destroy(&((struct smc *)device)->lock);
    free(device);
}

struct device *smc_create(struct board *board, const char secret[SMC_SECRET_SIZE],
                          struct error *error)
{
    static const struct device_ops ops = {"smc", NULL, NULL, smc_state, smc_destroy};
    static const struct board_region_ops ports = {smc_read, smc_write};
    struct smc *smc = calloc(1, sizeof *smc);

    if (!smc) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the SMC");
        return NULL;
    }
    smc->device.ops = &ops;
    for (unsigned i = 0; i < KEYS; i++)
        memcpy(smc->values[i], keys[i].initial, sizeof keys[i].initial);
    store_be32(smc->values[key_named("#KEY")], KEYS);
    memcpy(smc->values[key_named("OSK0")], secret, VALUE_SIZE);
    memcpy(smc->values[key_named("OSK1")], secret + VALUE_SIZE, VALUE_SIZE);
    uv_mutex_init(&smc->lock);
    board_region_create(board, BOARD_PORTS, SMC_PORT, SMC_PORTS, &ports, smc);
    return &smc->device;
}
