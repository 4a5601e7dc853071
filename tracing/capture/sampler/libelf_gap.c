/*
 * The static libelf of elfutils 0.192, as in Debian 13, calls these two and lacks them. They
 * set up a cache for elf_getdata_rawchunk(), which libbpf never calls.
 */
__attribute__((weak)) void eu_search_tree_init(void *tree)
{
	(void)tree;
}

__attribute__((weak)) void eu_search_tree_fini(void *tree, void (*free_node)(void *))
{
	(void)tree, (void)free_node;
}
