/* What the library takes from its surroundings. It reads them once, so each case runs in a child of
 * a process that has not called it yet. */
#include "cases.h"
#include "platform/control_groups.h"
#include "platform/cpu_count.h"

#include <ftw.h>
#include <sched.h>
#include <sys/stat.h>

typedef struct {
    const char *text, *name;
    size_t threads; /* 0 if the text must be refused */
} Setting;

static void check_tier_name(const void *argument) {
    const Setting *setting = argument;
    const char *name = NULL;
    setenv("LOWGEMM_ISA", setting->text, 1);
    assert_ok(lowgemm_isa(&name));
    assert_string_equal(name, setting->name);
}

TEST(lowgemm_isa_only_lowers_the_tier) {
    const char *best = NULL;
    for (size_t i = 0; lowgemm_tier_at(i); i++) {
        TierInfo info = lowgemm_tier_info(lowgemm_tier_at(i));
        if (info.runnable) best = info.name;
        in_child(check_tier_name, &(Setting){.text = info.name, .name = best});
    }
    in_child(check_tier_name, &(Setting){.text = "", .name = best});
    in_child(check_tier_name, &(Setting){.text = "Scalar", .name = "scalar"});
}

static void check_unknown_tier(const void *text) {
    const char *name = NULL;
    lowgemm_weights *weights = NULL;
    setenv("LOWGEMM_ISA", text, 1);
    assert_invalid(lowgemm_from_ggml("Q4_0", buffer(18), 18, 1, 32, &weights), "LOWGEMM_ISA");
    assert_invalid(lowgemm_isa(&name), (const char *)text);
    for (size_t i = 0; lowgemm_tier_at(i); i++)
        assert_invalid(lowgemm_isa(&name), lowgemm_tier_info(lowgemm_tier_at(i)).name);
    assert_true(!name && !weights);
}

TEST(an_unknown_tier_is_refused_with_the_known_ones) {
    in_child(check_unknown_tier, "avx1024");
}

static void check_thread_count(const void *argument) {
    const Setting *setting = argument;
    size_t threads = 0;
    note("LOWGEMM_THREADS=%s", setting->text);
    setenv("LOWGEMM_THREADS", setting->text, 1);
    setenv("OMP_NUM_THREADS", "5", 1); /* which yields to it */
    if (setting->threads) {
        assert_ok(lowgemm_default_threads(&threads));
    } else {
        Case c = case_of(format_named("Q4_0"), 1, 32, FILL_RANDOM);
        lowgemm_input x = random_input(&c, 1);
        lowgemm_output y = new_output(&c, 1);
        assert_invalid(lowgemm_default_threads(&threads), "LOWGEMM_THREADS");
        assert_invalid(lowgemm_matmul(c.weights, &x, &y, 0), "LOWGEMM_THREADS");
        assert_untouched(y.data, sizeof(float));
    }
    assert_int_equal(threads, setting->threads);
}

TEST(lowgemm_threads_sets_the_default_or_is_refused) {
    static const Setting settings[] = {
        {"1", NULL, 1},   {" 7 ", NULL, 7}, {"0", NULL, 0},   {"-2", NULL, 0},
        {"two", NULL, 0}, {"2x", NULL, 0},  {"1.5", NULL, 0}, {"18446744073709551618", NULL, 0}};
    for (size_t i = 0; i < COUNT(settings); i++) in_child(check_thread_count, &settings[i]);
}

static void check_openmp_count(const void *argument) {
    const Setting *setting = argument;
    size_t threads = 0;
    note("OMP_NUM_THREADS=%s", setting->text);
    unsetenv("LOWGEMM_THREADS");
    setenv("OMP_NUM_THREADS", setting->text, 1);
    assert_ok(lowgemm_default_threads(&threads));
    assert_int_equal(threads, setting->threads ? setting->threads : lowgemm_allowed_cores());
}

TEST(omp_num_threads_sets_the_default_or_is_ignored) {
    static const Setting valid[] = {{"1", NULL, 1},     {" 37\r\n", NULL, 37},
                                    {"37,2", NULL, 37}, {"1 , 8 ,2 ", NULL, 1},
                                    {"+037", NULL, 37}, {"5000", NULL, 1024}};
    static const char *const malformed[] = {
        "",    " ",   "0",    "-37",  "all",  "37x",  "37.0",
        "37,", ",37", "37,0", "37,x", "37 2", "37;2", "18446744073709551653"};
    for (size_t i = 0; i < COUNT(valid); i++) in_child(check_openmp_count, &valid[i]);
    for (size_t i = 0; i < COUNT(malformed); i++)
        in_child(check_openmp_count, &(Setting){.text = malformed[i]});
}

static void check_affinity(const void *argument) {
    const CpuMask *cpus = argument;
    size_t threads = 0;
    size_t quota = lowgemm_cgroup_cpus("");
    size_t count = lowgemm_cores_among("", cpus);
    unsetenv("LOWGEMM_THREADS");
    unsetenv("OMP_NUM_THREADS");
    assert_int_equal(sched_setaffinity(0, sizeof *cpus, cpus->sets), 0);
    assert_ok(lowgemm_default_threads(&threads));
    assert_int_equal(threads, quota < count ? quota : count);
}

TEST(the_default_thread_count_honours_affinity) {
    cpu_set_t allowed;
    CpuMask some = {0};
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (CPU_COUNT(&allowed) < 2) skip_because("needs two CPUs");
    for (int cpu = 0; CPU_COUNT(some.sets) < 2; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        CPU_SET(cpu, some.sets);
        in_child(check_affinity, &some);
    }
}

/* ---- cgroups and cores, in a made-up root folder ---- */

typedef struct {
    const char *path, *text;
} File;

static void write_file(const char *root, const char *folder, File file) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s/%s", root, folder, file.path);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *stream = fopen(path, "w");
    expect(stream && fputs(file.text, stream) >= 0 && fclose(stream) == 0, "cannot write %s", path);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static size_t cpus_in(const char *groups, const File *files) {
    char root[] = "cgroup-XXXXXX";
    assert_non_null(mkdtemp(root));
    if (groups) write_file(root, "proc/self", (File){"cgroup", groups});
    for (; files->path; files++) write_file(root, "sys/fs/cgroup", *files);
    size_t cpus = lowgemm_cgroup_cpus(root);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    return cpus == SIZE_MAX ? 0 : cpus;
}

#define assert_cpus(cpus, groups, ...)                                                             \
    assert_int_equal(cpus_in(groups, (const File[]){__VA_ARGS__, {0}}), cpus)

TEST(a_version_2_quota_limits_the_default) {
    assert_cpus(2, "0::/\n", {"cpu.max", "200000 100000\n"});
    assert_cpus(3, "0::/\n", {"cpu.max", "125000 50000\n"});
    assert_cpus(1, "0::/\n", {"cpu.max", "1000 100000\n"});
    assert_cpus(0, "0::/\n", {"cpu.max", "max 100000\n"});
    assert_cpus(4, "0::/a/b\n", {"a/b/cpu.max", "400000 100000\n"}, {"a/cpu.max", "max 100000\n"},
                {"a/c/cpu.max", "100000 100000\n"});
    assert_cpus(2, "0::/a/b\n", {"a/b/cpu.max", "400000 100000\n"},
                {"a/cpu.max", "200000 100000\n"});
    assert_cpus(2, "0::/a b.slice/x:y.scope", {"a b.slice/x:y.scope/cpu.max", "200000 100000"});
    /* A container that sees the host's path, and its own group at the mount point. */
    assert_cpus(2, "0::/docker/abc\n", {"cpu.max", "200000 100000\n"});
}

TEST(a_version_1_quota_limits_the_default) {
    const char *groups = "5:cpuset:/other\n4:cpu,cpuacct:/job\n1:name=systemd:/\n0::/\n";
    File period = {"cpu/job/cpu.cfs_period_us", "100000\n"};
    assert_cpus(2, groups, period, {"cpu/job/cpu.cfs_quota_us", "200000\n"},
                {"cpu/other/cpu.cfs_period_us", "100000\n"},
                {"cpu/other/cpu.cfs_quota_us", "100000\n"});
    assert_cpus(0, groups, period, {"cpu/job/cpu.cfs_quota_us", "-1\n"});
    assert_cpus(3, "2:cpuacct,cpu:/docker/abc\n", {"cpu/cpu.cfs_period_us", "100000\n"},
                {"cpu/cpu.cfs_quota_us", "300000\n"});
}

TEST(missing_or_malformed_cgroup_files_mean_no_quota) {
    assert_cpus(0, NULL, {"cpu.max", "200000 100000\n"});
    assert_cpus(0, "nonsense\n:\n", {"cpu.max", "200000 100000\n"});
    static const char *const texts[] = {"", "200000", "200000 0", "0 0", "-5 -5", "two cpus"};
    for (size_t i = 0; i < COUNT(texts); i++) assert_cpus(0, "0::/\n", {"cpu.max", texts[i]});
    char *long_path = memset(buffer(9000), 'a', 9000);
    long_path[0] = '0';
    long_path[1] = long_path[2] = ':';
    long_path[3] = '/';
    long_path[8999] = '\0';
    assert_cpus(2, long_path, {"cpu.max", "200000 100000\n"});
}

/* `siblings` has each CPU's list, or NULL where the file is missing. Bit i allows CPU first + i. */
static size_t cores_in(size_t first, unsigned allowed, const char *const siblings[8]) {
    char root[] = "sysfs-XXXXXX", path[64];
    CpuMask mask = {0};
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < 8; i++) {
        snprintf(path, sizeof path, "cpu%zu/topology/thread_siblings_list", first + i);
        if (siblings[i]) write_file(root, "sys/devices/system/cpu", (File){path, siblings[i]});
        if (allowed >> i & 1) CPU_SET_S(first + i, sizeof mask, mask.sets);
    }
    size_t cores = lowgemm_cores_among(root, &mask);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    return cores;
}

TEST(the_threads_of_one_core_count_once) {
    const char *apart[8] = {"0,4\n", "1,5\n", "2,6\n", "3,7\n", "0,4\n", "1,5\n", "2,6\n", "3,7\n"};
    assert_int_equal(cores_in(0, 0xff, apart), 4);
    assert_int_equal(cores_in(0, 0xf0, apart), 4);
    assert_int_equal(cores_in(0, 0x11, apart), 1);
    assert_int_equal(cores_in(0, 0x31, apart), 2);
    const char *hybrid[8] = {"0-1\n", "0-1\n", "2-3\n", "2-3\n", "4\n", "5\n", "6\n", "7\n"};
    assert_int_equal(cores_in(0, 0xff, hybrid), 6);
    assert_int_equal(cores_in(0, 0x06, hybrid), 2);
    const char *four_way[8] = {"2000-2003", "2000-2003", "2000-2003", "2000-2003", "2004-2007"};
    assert_int_equal(cores_in(2000, 0x1e, four_way), 2);
}

TEST(a_cpu_of_unknown_topology_counts_as_a_core) {
    const char *odd[8] = {NULL, NULL, "", "none\n", "-1\n", "99999999999999999999\n"};
    assert_int_equal(cores_in(0, 0x3f, odd), 6);
}
