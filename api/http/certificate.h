/* The certificate that the service shows: the operator's, or else one of its own making. */
#pragma once

#include "common/streams/tls.h"
#include "daemon/service/service.h"

/* NULL on failure. A certificate that is made here also names `host`. */
SSL_CTX *certificate_load(const struct service *service, const char *host, struct error *error);
