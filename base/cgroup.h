/* The limits that a container or a scheduler has put on this process, through cgroups of version 1 or 2. */
#pragma once

/* How many cores' worth of time it may use; infinite without a limit. */
double cgroup_cores(void);

/* How much memory it may use; infinite, or beyond any machine's, without a limit. */
double cgroup_memory_bytes(void);
