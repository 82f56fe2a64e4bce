#pragma once

#include "daemon/images/image.h"

/* The source for image_create() that copies the stopped VM that the request names. */
image_filler image_commit;
