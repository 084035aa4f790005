/* The few calls of NVIDIA's driver that the device statistics make, for a machine whose CUDA device
 * 0 is the second that NVML lists. It is copied under the names of both libraries. */
#include <stdio.h>
#include <string.h>

#pragma GCC visibility push(default)
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetPCIBusId(char *out, int size, int device);
int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **out);
int nvmlDeviceGetUtilizationRates(void *device, unsigned out[2]);
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long out[3]);
#pragma GCC visibility pop

static unsigned percents[] = {11, 87};
static int users;

int cuDeviceGet(int *device, int ordinal)
{
    *device = 1 - ordinal;
    return 0;
}

int cuDeviceGetPCIBusId(char *out, int size, int device)
{
    return snprintf(out, (size_t)size, "0000:0%d:00.0", device) < 0;
}

int nvmlInit_v2(void)
{
    return users++;
}

int nvmlShutdown(void)
{
    return --users;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, void **out)
{
    *out = &percents[strcmp(bus_id, "0000:01:00.0") == 0];
    return users == 0;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned out[2])
{
    out[0] = *(unsigned *)device;
    out[1] = 0;
    return users == 0;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long out[3])
{
    out[0] = 80ULL << 30;
    out[2] = (unsigned long long)*(unsigned *)device << 26;
    out[1] = out[0] - out[2];
    return users == 0;
}
