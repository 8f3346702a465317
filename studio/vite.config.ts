import { defineConfig } from 'vite'

export default defineConfig({
  // Relative, so that a static build works under any path.
  base: './',
  build: {
    outDir: '../dist/studio',
    emptyOutDir: true,
    // The page's policy allows no data: URL.
    assetsInlineLimit: 0,
    modulePreload: false,
    license: { fileName: 'assets/licenses.txt' },
    // "use client" in the libraries is for React's server, which the page has none of.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
})
