#include "guest/agent/container.h"
void gpu_offer(void)
{
}
void gpu_set_environment(void)
{
}
