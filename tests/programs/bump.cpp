// An allocator that never reuses memory, under tcmalloc's names. Built with -fcf-protection it starts each function
// with endbr64, as Ubuntu's and Fedora's do. Its entry points call and jump to one another in every way.
#include <cstdint>
#include <cstring>
#include <new>

#define NOINLINE __attribute__((noinline, noclone))
#define ALIAS(name) __attribute__((alias(#name)))

static char heap[1ul << 30];
static size_t used, freed;

static inline __attribute__((always_inline)) void *take(size_t size, size_t alignment) {
    if (size > sizeof heap) return nullptr;
    size_t start = __atomic_fetch_add(&used, size + alignment + 8, __ATOMIC_RELAXED);
    auto *block = reinterpret_cast<size_t *>((reinterpret_cast<uintptr_t>(heap) + start + 8 + alignment - 1) & -alignment);
    block[-1] = size;
    return block;
}

NOINLINE static void *slow_new(size_t size) {
    void *block;
    while (!(block = take(size, 16))) std::get_new_handler() ? std::get_new_handler()() : throw std::bad_alloc();
    return block;
}

extern "C" {
void *tc_malloc(size_t size) noexcept { return take(size, 16); }
void *tc_malloc_skip_new_handler(size_t size) { return tc_malloc(size); }
void *tc_memalign(size_t alignment, size_t size) noexcept { return take(size, alignment); }
void *tc_new(size_t size) { return size < 1000 ? take(size, 16) : slow_new(size); }

void tc_free(void *block) noexcept {
    if (block) __atomic_add_fetch(&freed, 1, __ATOMIC_RELAXED);
}

void tc_free_sized(void *block, size_t size) noexcept {
    if (size > 10000) return tc_free(block);
    if (size > 100) tc_free(block);
    __atomic_add_fetch(&freed, 1, __ATOMIC_RELAXED);
}

void *calloc(size_t count, size_t size) noexcept {
    return __builtin_mul_overflow(count, size, &size) ? nullptr : tc_malloc(size);
}

void *realloc(void *old, size_t size) noexcept {
    void *block = tc_malloc(size);
    if (!block || !old) return block;
    size_t old_size = static_cast<size_t *>(old)[-1];
    memcpy(block, old, size < old_size ? size : old_size);
    tc_free(old);
    return block;
}

int posix_memalign(void **block, size_t alignment, size_t size) noexcept {
    return !(*block = tc_memalign(alignment, size));
}

void *valloc(size_t size) noexcept { return tc_memalign(4096, size); }
void *malloc(size_t) noexcept ALIAS(tc_malloc), free(void *) noexcept ALIAS(tc_free);
void *memalign(size_t, size_t) noexcept ALIAS(tc_memalign), *aligned_alloc(size_t, size_t) noexcept ALIAS(tc_memalign);
}

void *operator new(size_t size) { return tc_new(size); }
void operator delete(void *block) noexcept { tc_free(block); }
void operator delete(void *block, size_t size) noexcept { tc_free_sized(block, size); }

void *operator new[](size_t size) {
    void *block = operator new(size);
    asm volatile("");
    return block;
}
