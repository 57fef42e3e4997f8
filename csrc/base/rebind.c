/* An object calls an imported function through a slot that one of its relocations names. */
#include "base/rebind.h"

#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct search {
  uintptr_t inside;
  const char *name;
  void (*replacement)(void);
  int slots, rebound;
} search;

/* NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers */

/* The segment of that type which holds the address, or with 0 the first; or NULL. */
static const Elf64_Phdr *segment(const struct dl_phdr_info *object, uint32_t type,
                                 uintptr_t address) {
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const Elf64_Phdr *each = (const Elf64_Phdr *)&object->dlpi_phdr[i];
    if (each->p_type == type &&
        (!address || address - object->dlpi_addr - each->p_vaddr < each->p_memsz))
      return each;
  }
  return NULL;
}

static uintptr_t dynamic_value(const struct dl_phdr_info *object, int64_t tag) {
  const Elf64_Dyn *entry = (void *)(object->dlpi_addr + segment(object, PT_DYNAMIC, 0)->p_vaddr);
  while (entry->d_tag != DT_NULL && entry->d_tag != tag)
    entry++;
  return entry->d_un.d_val;
}

/* glibc adds the object's base to these in place, and musl does not. */
static const void *dynamic_table(const struct dl_phdr_info *object, int64_t tag) {
  uintptr_t value = dynamic_value(object, tag);
  return (void *)(value < object->dlpi_addr ? value + object->dlpi_addr : value);
}

static bool write_slot(const struct dl_phdr_info *object, uintptr_t slot, void (*value)(void)) {
  uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE);
  uintptr_t page = slot - slot % size;
  /* The loader seals the pages whose ends lie in this segment. */
  bool sealed = segment(object, PT_GNU_RELRO, page + size - 1) != NULL;
  if (sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE) != 0)
    return false;
  *(void (**)(void))slot = value;
  if (sealed)
    mprotect((void *)page, size, PROT_READ);
  return true;
}

/* NOLINTEND(performance-no-int-to-ptr) */

static void rebind_in(const struct dl_phdr_info *object, search *job, int64_t table, int64_t size) {
  const Elf64_Rela *relocations = dynamic_table(object, table);
  const Elf64_Sym *symbols = dynamic_table(object, DT_SYMTAB);
  const char *names = dynamic_table(object, DT_STRTAB);
  size_t count = dynamic_value(object, size) / sizeof *relocations;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name, job->name) == 0) {
      job->slots++;
      job->rebound +=
          write_slot(object, object->dlpi_addr + relocations[i].r_offset, job->replacement);
    }
  }
}

static int visit(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  search *job = data;
  if (!segment(object, PT_LOAD, job->inside) || !segment(object, PT_DYNAMIC, 0))
    return 0;
  rebind_in(object, job, DT_RELA, DT_RELASZ);
  if (dynamic_value(object, DT_PLTREL) == DT_RELA)
    rebind_in(object, job, DT_JMPREL, DT_PLTRELSZ);
  return 1;
}

bool fo_rebind(const void *inside, const char *name, void (*replacement)(void)) {
  search job = {.inside = (uintptr_t)inside, .name = name, .replacement = replacement};
  if (sizeof(void *) == sizeof(Elf64_Addr))
    dl_iterate_phdr(visit, &job);
  return job.slots > 0 && job.rebound == job.slots;
}
