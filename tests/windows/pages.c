/* What the plug-in relies on in its layer of pages, which no host here exercises: `pages FILE`.
 * The file must have 200,000 bytes that are all 7. */
#undef NDEBUG
#include "os/pages.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "os/origin.h"

enum { BYTES = 200000, START = 70001, COUNT = 50000 };

static void change_a_files_pages(const char *path) {
    File file = open_to_read(path);
    char *hosts = map_file(file, BYTES), *cached = map_file(file, BYTES);
    close_file(file);
    char *alias = alias_pages(hosts + START, COUNT), *ours = alias + START % whole_pages(1);
    assert(alias && ours[COUNT - 1] == 7);
    drop_pages(ours, COUNT);
    if (make_pages_private(alias, whole_pages(COUNT)) && unseal(cached + START, COUNT)) {
        ours[0] = cached[START] = 9;
        assert(ours[0] == 9 && ours[1] == 7 && cached[START] == 9 && hosts[START] == 7);
        assert(!alias_pages(cached + START, COUNT));
    } else {
        puts("no copy on write");
    }
    free_pages(alias, COUNT);
    unmap_file(hosts, BYTES);
    unmap_file(cached, BYTES);
    assert(delete_file(path));
}

static void give_up_and_reopen(void) {
    char *pages = new_sealed_pages(BYTES);
    assert(pages && unseal(pages, BYTES) && !alias_pages(pages, BYTES));
    memset(pages, 1, BYTES);
    drop_pages(pages + START, COUNT);
    assert(pages[START] == 1 && pages[START + COUNT / 2] == 0 && pages[START + COUNT - 1] == 1);
    fence_pages(pages + START, COUNT);
    assert(open_pages(pages + START, COUNT));
    memset(pages + START, 2, COUNT);
    seal(pages, BYTES);
    assert(unseal(pages + START, 1));
    pages[START] = 3;
    free_pages(pages, BYTES);
}

int main(int count, char **arguments) {
    assert(count == 2);
    change_a_files_pages(arguments[1]);
    give_up_and_reopen();
    return 0;
}
