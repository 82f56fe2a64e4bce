/* The service that the installer sets up: its names, its folder and who may use it. */
#pragma once

#include "host/local.h"
#include "host/windows/system.h"

#define SERVICE_NAME L"Berth"
#define USERS_GROUP L"Berth Users"

/* A control of our own, for administrators: do as before a shutdown. */
enum { SERVICE_CONTROL_SAVE = 128 };

bool service_is_installed(void);
struct path service_state_folder(void);
struct sid_text users_group(void); /* empty if there is none */

/* `folder` and `user`, a SID, may be NULL. Removing leaves the folder and the group. */
bool service_install(const char *folder, const char *user, struct error *error);
bool service_remove(struct error *error);

/* Whether this process is that service. */
bool manager_is_in_charge(void);

/* Sends standard error to the log in the folder, and its lines on to the event log. */
bool event_log_open(const char *folder, struct error *error);
void event_log_flush(void);
void event_log_report(WORD type, const char *line);

PSECURITY_DESCRIPTOR service_pipe_security(const char *owner, const char *group);

/* Fills in all but the identity, or refuses. */
bool local_client_authorize(HANDLE token, const char *group, struct host_client *client,
                            struct error *error);
