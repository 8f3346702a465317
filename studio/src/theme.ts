// The system's theme, until the reader picks the other.
const KEY = 'reeval-theme'
const { dataset } = document.documentElement

export function restoreTheme(): void {
  try {
    const chosen = localStorage.getItem(KEY)
    if (chosen) dataset.theme = chosen
  } catch {
    // A browser that blocks storage gets the system's theme.
  }
}

export function switchTheme(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'
  dataset.theme = (dataset.theme ?? system) === 'dark' ? 'light' : 'dark'
  localStorage.setItem(KEY, dataset.theme)
}
