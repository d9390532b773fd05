#include "run/loopback.h"

#ifdef _WIN32
#include <winsock2.h>
#define MSG_NOSIGNAL 0
typedef SOCKET Socket;
typedef int AddressBytes;
#else
#include <netinet/in.h>
#include <unistd.h>
#define INVALID_SOCKET (-1)
#define closesocket close
typedef int Socket;
typedef socklen_t AddressBytes;
#endif

#include "run/text.h"

enum { MOST_REPLY_BYTES = 1 << 20 };

static Socket new_socket(void) {
#ifdef _WIN32
    static WSADATA started;
    if (!started.wVersion) WSAStartup(MAKEWORD(2, 2), &started);
#endif
    const Socket made = socket(AF_INET, SOCK_STREAM, 0);
    if (made == INVALID_SOCKET) die("could not make a socket: %s", last_error());
    return made;
}

static struct sockaddr_in address_of(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

int free_port(void) {
    const Socket trial = new_socket();
    struct sockaddr_in address = address_of(0);
    AddressBytes bytes = sizeof address;
    if (bind(trial, (struct sockaddr *)&address, bytes) ||
        getsockname(trial, (struct sockaddr *)&address, &bytes))
        die("there is no free port on " LOOPBACK ": %s", last_error());
    closesocket(trial);
    return ntohs(address.sin_port);
}

static bool send_text(Socket server, const char *text) {
    for (long sent; *text; text += sent)
        if ((sent = send(server, text, (int)strlen(text), MSG_NOSIGNAL)) <= 0) return false;
    return true;
}

/* In HTTP/1.0 the body comes in one piece, and ends with the connection. */
Reply ask(int port, const char *path, const char *question) {
    char head[256];
    snprintf(head, sizeof head,
             "%s %s HTTP/1.0\r\nHost: " LOOPBACK
             ":%d\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
             question ? "POST" : "GET", path, port, question ? strlen(question) : 0);
    const Socket server = new_socket();
    const struct sockaddr_in address = address_of(port);
    char *text = allocate(MOST_REPLY_BYTES + 1, 1);
    if (!connect(server, (const struct sockaddr *)&address, sizeof address) &&
        send_text(server, head) && (!question || send_text(server, question)))
        for (long length = 0, got = 1; got > 0; length += got)
            got = recv(server, text + length, (int)(MOST_REPLY_BYTES - length), 0);
    closesocket(server);
    const char *body = strstr(text, "\r\n\r\n");
    const Reply reply = {body ? (int)strtol(text + strcspn(text, " "), NULL, 10) : 0,
                         copy_text(body ? body + strlen("\r\n\r\n") : "")};
    free(text);
    return reply;
}

const char *json_string_end(const char *string) {
    const char *at = string + 1;
    while (*at && *at != '"') at += *at == '\\' && at[1] ? 2 : 1;
    return at;
}

const char *json_value(const char *json, const char *key) {
    static const char BLANKS[] = " \t\r\n";
    for (const char *at = json; (at = strchr(at, '"'));) {
        const char *name = at + 1, *end = json_string_end(at);
        if (!*end) break;
        at = end + 1 + strspn(end + 1, BLANKS);
        if (*at == ':' && (size_t)(end - name) == strlen(key) && !strncmp(name, key, end - name))
            return at + 1 + strspn(at + 1, BLANKS);
    }
    return NULL;
}
