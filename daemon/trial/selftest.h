#pragma once

#include "daemon/service/service.h"

/* Renews the verdict, runs every test guest on every engine that the host has, and tries what Berth
 * expects of the host itself. What fails is in the result. */
json_t *selftest_run(struct service *service);
