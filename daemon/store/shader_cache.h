/* The shaders that the host's GPU driver has compiled for a VM. */
#pragma once

/* Copies as much of the cache as it can from one VM's folder to another's. A fork compiles again
 * what is missing. */
void shader_cache_copy(const char *from_folder, const char *to_folder);
