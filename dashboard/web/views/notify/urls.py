from django.urls import include, path

from dashboard.web.views.notify import alerts, reports, unsubscribe

of_a_cluster = [
    path("reports/", reports.reports, name="reports"),
    path("reports/new/", reports.report, name="new-report"),
    path("reports/times/", reports.times, name="report-times"),
    path("reports/<pk>/", reports.report, name="report"),
    path("reports/<pk>/preview/", reports.preview, name="report-preview"),
    path("alerts/", alerts.alerts, name="alerts"),
    path("alerts/new/", alerts.alert, name="new-alert"),
    path("alerts/<pk>/", alerts.alert, name="alert"),
]

urlpatterns = [
    path("clusters/<cluster>/", include(of_a_cluster)),
    path("unsubscribe/<name>/", unsubscribe.unsubscribe, name="unsubscribe"),
]
