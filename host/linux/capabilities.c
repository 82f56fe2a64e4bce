#include "host/linux/capabilities.h"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

bool capabilities_keep_only(uint32_t mask)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct had[2] = {0}, kept[2] = {0};
    if (syscall(SYS_capget, &header, had) != 0)
        return false;
    kept[0].permitted = kept[0].effective = had[0].effective & mask;
    return syscall(SYS_capset, &header, kept) == 0;
}
