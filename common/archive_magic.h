/* A file from `berth export` starts with these bytes, including the NUL. */
#pragma once

#define ARCHIVE_MAGIC "BerthVM"
