/* What BusyBox's nc cannot do, for guests.
 *
 *   echo tcp|udp PORT       sends back what comes to that port over IPv4
 *   echo ask PORT ADDRESS   sends its input there in a datagram, and prints the answer
 *   echo hold PORT          connects to that port of the gateway until it is refused, prints how
 *                           often that worked, and waits for the end of its input
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static char bytes[65536];

/* An IPv6 socket reaches IPv4 too, through a mapped address. */
static int ask(uint16_t port, const char *address)
{
    char text[INET6_ADDRSTRLEN];
    snprintf(text, sizeof text, "%s%s", strchr(address, ':') ? "" : "::ffff:", address);
    struct sockaddr_in6 server = {.sin6_family = AF_INET6, .sin6_port = port};
    inet_pton(AF_INET6, text, &server.sin6_addr);
    int own = socket(AF_INET6, SOCK_DGRAM, 0);
    ssize_t size = (ssize_t)fread(bytes, 1, sizeof bytes, stdin);
    if (sendto(own, bytes, size, 0, (struct sockaddr *)&server, sizeof server) == size)
        size = recv(own, bytes, sizeof bytes, 0);
    else
        size = 0;
    return size <= 0 || write(STDOUT_FILENO, bytes, size) != size;
}

static int hold(uint16_t port)
{
    struct sockaddr_in server = {
        .sin_family = AF_INET, .sin_port = port, .sin_addr = {inet_addr("10.0.2.2")}};
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){2000, 2000});
    unsigned count = 0;
    while (!connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&server, sizeof server))
        count++;
    dprintf(STDOUT_FILENO, "%u\n", count);
    return getchar() != EOF;
}

static void datagrams_echo(int own)
{
    struct sockaddr_in from;
    for (ssize_t size; (size = recvfrom(own, bytes, sizeof bytes, 0, (struct sockaddr *)&from,
                                        &(socklen_t){sizeof from})) >= 0;)
        sendto(own, bytes, size, 0, (struct sockaddr *)&from, sizeof from);
}

static void streams_echo(int own)
{
    listen(own, SOMAXCONN);
    for (int caller; (caller = accept(own, NULL, NULL)) >= 0; close(caller))
        for (ssize_t size; (size = recv(caller, bytes, sizeof bytes, 0)) > 0;)
            send(caller, bytes, size, MSG_NOSIGNAL);
}

int main(int count, char **arguments)
{
    uint16_t port = htons(strtol(arguments[2], NULL, 10));
    if (count == 4)
        return ask(port, arguments[3]);
    if (!strcmp(arguments[1], "hold"))
        return hold(port);
    int type = strcmp(arguments[1], "udp") ? SOCK_STREAM : SOCK_DGRAM;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = port};
    int own = socket(AF_INET, type, 0);
    if (bind(own, (struct sockaddr *)&address, sizeof address) == 0)
        (type == SOCK_DGRAM ? datagrams_echo : streams_echo)(own);
    return EXIT_FAILURE;
}
