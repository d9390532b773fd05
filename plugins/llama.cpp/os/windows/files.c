#include "os/files.h"

#include <string.h>

#include "os/windows/wide.h"

#include <aclapi.h>

/* Locks, and not these, keep writers apart. So an open file can be renamed and deleted. */
enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };

enum { NANOSECONDS_A_TICK = 100, MOST_BYTES_A_WRITE = 16 << 20 };
static const int64_t TICKS_TO_1970 = 116444736000000000;

const char *last_error(void) {
    static _Thread_local char text[512];
    const DWORD code = GetLastError();
    wchar_t message[160];
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                  code, 0, message, COUNT(message), NULL);
    while (length && wcschr(L".\r\n ", message[length - 1])) length--;
    text[WideCharToMultiByte(CP_UTF8, 0, message, (int)length, text, sizeof text - 1, NULL, NULL)] =
        '\0';
    return length ? text : "Windows gives no reason";
}

static bool was_missing(void) {
    return GetLastError() == ERROR_FILE_NOT_FOUND || GetLastError() == ERROR_PATH_NOT_FOUND;
}

bool is_missing(const char *path) {
    return GetFileAttributesW(wide(path).text) == INVALID_FILE_ATTRIBUTES && was_missing();
}

/* Its files have permissions of their own. */
void make_private_folder(const char *path) {
    CreateDirectoryW(wide(path).text, NULL);
}

bool delete_file(const char *path) {
    return DeleteFileW(wide(path).text) || was_missing();
}

bool rename_file(const char *path, const char *new_path) {
    return MoveFileExW(wide(path).text, wide(new_path).text, MOVEFILE_REPLACE_EXISTING);
}

/* ---- Opening ---- */

static File open_existing(const char *path, DWORD access, DWORD flags) {
    HANDLE file = CreateFileW(wide(path).text, access, SHARE_ALL, NULL, OPEN_EXISTING, flags, NULL);
    return file == INVALID_HANDLE_VALUE ? NO_FILE : file;
}

File open_to_read(const char *path) {
    return open_existing(path, GENERIC_READ, 0);
}

typedef union {
    TOKEN_USER token;
    char room[sizeof(TOKEN_USER) + SECURITY_MAX_SID_SIZE];
} User;

static PSID find_user(User *user) {
    HANDLE token;
    DWORD bytes;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token)) return NULL;
    const bool found = GetTokenInformation(token, TokenUser, user, sizeof *user, &bytes);
    CloseHandle(token);
    return found ? user->token.User.Sid : NULL;
}

static bool is_users(File file) {
    User room;
    PSID user = find_user(&room), owner = NULL;
    PSECURITY_DESCRIPTOR descriptor = NULL;
    GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION, &owner, NULL, NULL, NULL,
                    &descriptor);
    const bool is_same = user && owner && EqualSid(user, owner);
    LocalFree(descriptor);
    return is_same;
}

Ownership open_own_file(const char *path, File *file) {
    *file = open_existing(path, GENERIC_READ, FILE_FLAG_OPEN_REPARSE_POINT);
    if (!*file) return was_missing() ? MISSING : FOREIGN;
    BY_HANDLE_FILE_INFORMATION about;
    if (GetFileInformationByHandle(*file, &about) &&
        !(about.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) && is_users(*file))
        return OURS;
    CloseHandle(*file);
    return FOREIGN;
}

/* Or an administrator's files would belong to that group, and inherit the folder's rights. */
File create_private(const char *path, bool *exists) {
    User room;
    PSID user = find_user(&room);
    DWORD list[(sizeof(ACL) + sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE) / sizeof(DWORD)];
    SECURITY_DESCRIPTOR descriptor;
    SECURITY_ATTRIBUTES security = {sizeof security, &descriptor, FALSE};
    *exists = false;
    if (!user || !InitializeAcl((ACL *)list, sizeof list, ACL_REVISION) ||
        !AddAccessAllowedAce((ACL *)list, ACL_REVISION, FILE_ALL_ACCESS, user) ||
        !InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION) ||
        !SetSecurityDescriptorOwner(&descriptor, user, FALSE) ||
        !SetSecurityDescriptorDacl(&descriptor, TRUE, (ACL *)list, FALSE) ||
        !SetSecurityDescriptorControl(&descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED))
        return NO_FILE;
    HANDLE file = CreateFileW(wide(path).text, GENERIC_READ | GENERIC_WRITE, SHARE_ALL, &security,
                              CREATE_NEW, FILE_FLAG_WRITE_THROUGH, NULL);
    if (file != INVALID_HANDLE_VALUE) return file;
    *exists = GetLastError() == ERROR_FILE_EXISTS;
    return NO_FILE;
}

void close_file(File file) {
    CloseHandle(file);
}

/* ---- Open files ---- */

FileFacts facts_of(File file) {
    FILE_STANDARD_INFO sizes;
    FILE_BASIC_INFO times;
    if (!GetFileInformationByHandleEx(file, FileStandardInfo, &sizes, sizeof sizes) ||
        !GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times))
        return (FileFacts){0};
    const uint64_t ticks = times.LastWriteTime.QuadPart - TICKS_TO_1970;
    return (FileFacts){sizes.EndOfFile.QuadPart, sizes.AllocationSize.QuadPart,
                       (int64_t)(ticks * NANOSECONDS_A_TICK), false};
}

bool has_name(File file, const char *path) {
    File other = open_existing(path, FILE_READ_ATTRIBUTES, FILE_FLAG_OPEN_REPARSE_POINT);
    if (!other) return false;
    BY_HANDLE_FILE_INFORMATION open, named;
    const bool is_same =
        GetFileInformationByHandle(file, &open) && GetFileInformationByHandle(other, &named) &&
        open.nFileIndexLow == named.nFileIndexLow && open.nFileIndexHigh == named.nFileIndexHigh;
    CloseHandle(other);
    return is_same;
}

static OVERLAPPED place_at(uint64_t offset) {
    return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
}

ptrdiff_t read_start(File file, void *bytes, size_t count) {
    OVERLAPPED place = place_at(0);
    DWORD got = 0;
    const bool has_read = ReadFile(file, bytes, (DWORD)count, &got, &place);
    return has_read || GetLastError() == ERROR_HANDLE_EOF ? (ptrdiff_t)got : -1;
}

/* A full disk shows when the length is set. */
const char *reason_not_to_fill(File file, uint64_t bytes) {
    (void)bytes;
    FILE_REMOTE_PROTOCOL_INFO remote;
    if (GetFileInformationByHandleEx(file, FileRemoteProtocolInfo, &remote, sizeof remote))
        return "on a network drive, a mapping may not show what was written";
    return is_users(file) ? NULL : "its file system cannot keep a file private";
}

bool set_length(File file, uint64_t bytes) {
    FILE_END_OF_FILE_INFO end = {{.QuadPart = (int64_t)bytes}};
    return SetFileInformationByHandle(file, FileEndOfFileInfo, &end, sizeof end);
}

bool write_at(File file, const void *bytes, size_t count, uint64_t offset) {
    for (size_t done = 0; done < count;) {
        OVERLAPPED place = place_at(offset + done);
        DWORD written = (DWORD)least(count - done, MOST_BYTES_A_WRITE);
        if (!WriteFile(file, (const char *)bytes + done, written, &written, &place)) return false;
        done += written;
    }
    return true;
}

bool set_modified(File file, int64_t seconds) {
    const uint64_t ticks = seconds * (NANOSECONDS / NANOSECONDS_A_TICK) + TICKS_TO_1970;
    return SetFileTime(file, NULL, NULL, &(FILETIME){(DWORD)ticks, (DWORD)(ticks >> 32)});
}

/* A locked byte cannot be read, so it lies far beyond the end. */
static const uint64_t LOCKED_BYTE = UINT64_C(1) << 60;

bool try_to_lock_file(File file, bool is_exclusive) {
    OVERLAPPED place = place_at(LOCKED_BYTE);
    const DWORD flags = LOCKFILE_FAIL_IMMEDIATELY | (is_exclusive ? LOCKFILE_EXCLUSIVE_LOCK : 0);
    return LockFileEx(file, flags, 0, 1, 0, &place) || GetLastError() != ERROR_LOCK_VIOLATION;
}

void unlock_file(File file) {
    OVERLAPPED place = place_at(LOCKED_BYTE);
    UnlockFileEx(file, 0, 1, 0, &place);
}

/* A view for copying would count against the commit limit with all of its pages. */
char *map_file(File file, size_t bytes) {
    HANDLE section = CreateFileMappingW(file, NULL, PAGE_WRITECOPY, 0, 0, NULL);
    if (!section) return NULL;
    char *view = MapViewOfFile(section, FILE_MAP_READ, 0, 0, bytes);
    CloseHandle(section);
    return view;
}

void unmap_file(char *mapping, size_t bytes) {
    (void)bytes;
    if (mapping) UnmapViewOfFile(mapping);
}
