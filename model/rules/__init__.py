"""Rules, trees and decision policies, the forms in which rules combine, and row matching."""
