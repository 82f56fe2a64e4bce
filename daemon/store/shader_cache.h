/* The shaders that the host's GPU driver has compiled for a VM. */
#pragma once

/* From one VM's folder to another's, as far as it can: a fork compiles again what it lacks. */
void shader_cache_copy(const char *from_folder, const char *to_folder);
