// Ordinary traffic between the two namespaces of sensor.py, as fast as one core can send it.
//   traffic serve            answers at 10.78.0.1
//   traffic stream SECONDS   one UDP flow of small packets
//   traffic mix SECONDS      64 hosts with UDP streams of mixed sizes, DNS queries and HTTP requests
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { STREAM_PORT = 5004, DNS_PORT = 53, HTTP_PORT = 80, HOST_COUNT = 64, STREAM_COUNT = 512, BATCH_SIZE = 64 };

static struct sockaddr_in make_address(int host, int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(0x0a4e0000 + host)}};
}

// A socket of 10.78.0.`host`, connected to `server_port` unless that is 0.
static int open_socket(int type, int host, int port, int server_port) {
    struct sockaddr_in own = make_address(host, port), server = make_address(1, server_port);
    int descriptor = socket(AF_INET, type, 0);
    if (bind(descriptor, (void *)&own, sizeof own) || (server_port && connect(descriptor, (void *)&server, sizeof server))) {
        perror("cannot open a socket");
        exit(1);
    }
    return descriptor;
}

static void serve(void) {
    static const char response[] = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}";
    // Datagrams are never read. The sockets only prevent ICMP errors.
    open_socket(SOCK_DGRAM, 1, STREAM_PORT, 0);
    open_socket(SOCK_DGRAM, 1, DNS_PORT, 0);
    int listener = open_socket(SOCK_STREAM, 1, HTTP_PORT, 0);
    listen(listener, 64);
    for (char request[512];;) {
        int connection = accept(listener, NULL, NULL);
        if (recv(connection, request, sizeof request, 0) > 0) send(connection, response, sizeof response - 1, MSG_NOSIGNAL);
        close(connection);
    }
}

static void exchange_requests(int host, long round) {
    char text[512];
    static const char query[] = "\x12\x34\1\0\0\1\0\0\0\0\0\0\3api\7example\3com\0\0\1\0\1";
    int resolver = open_socket(SOCK_DGRAM, host, 0, DNS_PORT), connection = open_socket(SOCK_STREAM, host, 0, HTTP_PORT);
    send(resolver, query, sizeof query - 1, 0);
    send(connection, text, sprintf(text, "GET /status/%ld HTTP/1.1\r\nHost: api.example.com\r\n\r\n", round % 50), 0);
    while (recv(connection, text, sizeof text, 0) > 0) continue;
    close(connection);
    close(resolver);
}

static double get_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    if (count < 3) serve();
    int is_mix = !strcmp(arguments[1], "mix"), streams[STREAM_COUNT];
    for (int index = 0; index < STREAM_COUNT; index++) streams[index] = open_socket(SOCK_DGRAM, 2 + index % HOST_COUNT, 0, STREAM_PORT);
    static char payload[1400];
    static struct iovec parts[BATCH_SIZE];
    static struct mmsghdr batch[BATCH_SIZE];
    for (int index = 0; index < BATCH_SIZE; index++) {
        // Seven small packets, four medium ones and one large one in twelve.
        parts[index] = (struct iovec){payload, !is_mix || index % 12 < 7 ? 18 : index % 12 < 11 ? 548 : sizeof payload};
        batch[index].msg_hdr = (struct msghdr){.msg_iov = &parts[index], .msg_iovlen = 1};
    }
    double end = get_seconds() + atoi(arguments[2]);
    for (long round = 0; get_seconds() < end; round++) {
        sendmmsg(streams[is_mix ? round % STREAM_COUNT : 0], batch, BATCH_SIZE, 0);
        if (is_mix) exchange_requests(2 + round % HOST_COUNT, round);
    }
}
