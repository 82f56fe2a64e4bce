/* What a file that `berth export` wrote starts with, terminator and all. */
#pragma once

#define ARCHIVE_MAGIC "BerthVM"
